scoria_library(reference
  SOURCES operations.cpp reference_backend.cpp sampler.cpp segment_run.cpp
  PUBLIC scoria_backend)
