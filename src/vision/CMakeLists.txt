scoria_library(vision
  SOURCES encoder.cpp gemma4.cpp heads.cpp matrices.cpp processor.cpp qwen3_5.cpp tower.cpp vision.cpp
  PUBLIC scoria_backend scoria_image
  PRIVATE scoria_nn)
