scoria_library(models
  SOURCES
    diffusion_gemma.cpp gemma4.cpp gemma4_assistant.cpp generation_config.cpp gpt_oss.cpp lfm2.cpp llama.cpp
    model.cpp qwen2.cpp qwen3.cpp qwen3_5.cpp qwen3_5_blocks.cpp qwen3_5_mtp.cpp qwen3_moe.cpp registry.cpp
  PUBLIC scoria_graph
  PRIVATE scoria_nn scoria_vision)
