scoria_library(receipts SOURCES receipt.cpp replay.cpp PUBLIC scoria_crypto scoria_engine PRIVATE scoria_server_json scoria_tokenizer)
