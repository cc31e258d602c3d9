scoria_library(serving
  SOURCES call.cpp failure.cpp generation.cpp model_plan.cpp model_pool.cpp models.cpp runner.cpp
          signing.cpp workers.cpp
  PUBLIC scoria_engine scoria_http scoria_metrics scoria_receipts scoria_server_json scoria_tokenizer)
