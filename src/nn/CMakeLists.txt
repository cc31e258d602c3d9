scoria_library(nn
  SOURCES decoder.cpp layers.cpp rope.cpp
  PUBLIC scoria_graph)
