scoria_library(state
  SOURCES page_pool.cpp prefix_cache.cpp
  PUBLIC scoria_backend)
