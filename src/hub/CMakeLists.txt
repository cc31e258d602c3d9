find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

# libcurl and libcrypto lend only their headers: they are loaded when something is downloaded.
scoria_library(hub
  SOURCES blob.cpp cache.cpp digest.cpp http.cpp hub.cpp model_files.cpp names.cpp remote.cpp settings.cpp
          shared_library.cpp
  PUBLIC scoria_base
  PRIVATE $<COMPILE_ONLY:CURL::libcurl> $<COMPILE_ONLY:OpenSSL::Crypto> ${CMAKE_DL_LIBS})
