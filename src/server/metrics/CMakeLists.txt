scoria_library(metrics SOURCES prometheus.cpp trace.cpp PUBLIC scoria_base PRIVATE scoria_server_json)
