scoria_library(perplexity
  SOURCES perplexity.cpp scored_model.cpp token_reader.cpp
  PUBLIC scoria_base
  PRIVATE scoria_chat scoria_devices scoria_engine scoria_models scoria_tokenizer)
