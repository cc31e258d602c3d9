scoria_library(server_json SOURCES field.cpp writer.cpp PUBLIC scoria_base PRIVATE scoria_utf8)
