add_subdirectory(http)
add_subdirectory(json)
add_subdirectory(metrics)
add_subdirectory(serving)
add_subdirectory(openai)

scoria_library(server SOURCES access.cpp monitoring.cpp server.cpp PUBLIC scoria_serving PRIVATE scoria_openai)
