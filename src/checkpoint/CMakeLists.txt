scoria_library(checkpoint
  SOURCES matrix.cpp weight_format.cpp
  PUBLIC scoria_base)
