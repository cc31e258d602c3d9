scoria_library(state
  SOURCES page_pool.cpp prefix_cache.cpp shared_pool.cpp snapshot_store.cpp
  PUBLIC scoria_backend)

add_subdirectory(disk)
