scoria_library(nn
  SOURCES decoder.cpp experts.cpp layers.cpp rope.cpp
  PUBLIC scoria_graph)
