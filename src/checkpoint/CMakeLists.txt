scoria_library(checkpoint
  SOURCES
    config.cpp matrix.cpp matrix_views.cpp model_hash.cpp quantization.cpp quantization_recipe.cpp
    quantizer.cpp random_matrix.cpp random_weights.cpp safetensors.cpp shards.cpp stored_matrix.cpp
    stored_weights.cpp weight_format.cpp weights.cpp
  PUBLIC scoria_base scoria_crypto)
