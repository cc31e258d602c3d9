scoria_library(models
  SOURCES generation_config.cpp llama.cpp model.cpp qwen2.cpp qwen3.cpp registry.cpp
  PUBLIC scoria_graph
  PRIVATE scoria_nn)
