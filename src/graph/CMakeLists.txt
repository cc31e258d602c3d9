scoria_library(graph
  SOURCES builder.cpp fusion.cpp graph.cpp memory_plan.cpp waves.cpp
  PUBLIC scoria_checkpoint)
