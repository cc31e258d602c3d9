scoria_library(disk SOURCES record_folder.cpp record_store.cpp PUBLIC scoria_crypto)
