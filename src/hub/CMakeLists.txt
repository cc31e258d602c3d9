find_package(CURL REQUIRED)

# libcurl lends only its headers: it is loaded when something is downloaded.
scoria_library(hub
  SOURCES blob.cpp cache.cpp digest.cpp http.cpp hub.cpp model_files.cpp names.cpp remote.cpp settings.cpp
  PUBLIC scoria_base
  PRIVATE $<COMPILE_ONLY:CURL::libcurl> scoria_crypto)
