find_package(OpenSSL REQUIRED COMPONENTS Crypto)

# libcrypto lends only its headers: it is loaded when it is first needed.
scoria_library(crypto
  SOURCES bytes.cpp cipher.cpp digest.cpp signature.cpp
  PUBLIC scoria_base
  PRIVATE $<COMPILE_ONLY:OpenSSL::Crypto>)
