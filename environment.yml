# The compiler and every C++ library. Versions are written here and nowhere else.
name: scoria
channels:
  - conda-forge
dependencies:
  # toolchain
  - gxx=14.4.0
  - binutils=2.46.1
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - patchelf=0.19.2
  - clang-tools=22.1.0
  - clang-22  # the built-in headers that clang-tidy needs
  # libraries
  - libhwy=1.4.0
  - nlohmann_json=3.12.0
  - cli11=2.7.2
  - libboost-headers=1.91.0
  - libedit=3.1.20260512
  - pcre2=10.47
  - libutf8proc=2.11.3
  - libcurl=8.23.0
  - openssl=3.6.5
  - zlib=1.3.2
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libwebp-base=1.6.0
  # Vulkan
  - libvulkan-headers=1.4.341.0
  - libvulkan-loader=1.4.341.0
  - vulkan-validation-layers=1.4.341.0
  - shaderc=2026.3
  - mesa-lavapipe=26.2.3
  # tests
  - gtest=1.18.0
