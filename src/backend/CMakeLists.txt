scoria_library(backend
  SOURCES step.cpp
  PUBLIC scoria_graph)

add_subdirectory(reference)

scoria_library(devices
  SOURCES devices.cpp
  PUBLIC scoria_backend
  PRIVATE scoria_reference)
