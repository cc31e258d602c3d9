scoria_library(models
  SOURCES
    gemma4.cpp generation_config.cpp gpt_oss.cpp lfm2.cpp llama.cpp model.cpp qwen2.cpp qwen3.cpp qwen3_5.cpp
    qwen3_moe.cpp registry.cpp
  PUBLIC scoria_graph
  PRIVATE scoria_nn scoria_vision)
