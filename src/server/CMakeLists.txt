add_subdirectory(http)
add_subdirectory(json)
add_subdirectory(metrics)
add_subdirectory(page)
add_subdirectory(receipts)
add_subdirectory(serving)
add_subdirectory(tenants)
add_subdirectory(adapter)
add_subdirectory(openai)
add_subdirectory(responses)
add_subdirectory(anthropic)

scoria_library(server
  SOURCES access.cpp audit.cpp monitoring.cpp server.cpp
  PUBLIC scoria_serving scoria_tenants
  PRIVATE scoria_anthropic scoria_openai scoria_page scoria_responses)
