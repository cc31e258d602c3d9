scoria_library(responses
  SOURCES request.cpp responder.cpp routes.cpp tools.cpp
  PUBLIC scoria_adapter
  PRIVATE scoria_openai)
