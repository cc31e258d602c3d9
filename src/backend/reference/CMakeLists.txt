scoria_library(reference
  SOURCES operations.cpp reference_backend.cpp sampler.cpp
  PUBLIC scoria_backend)
