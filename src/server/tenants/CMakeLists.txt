scoria_library(tenants SOURCES key_file.cpp tenants.cpp PUBLIC scoria_crypto scoria_serving)
