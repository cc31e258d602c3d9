scoria_library(anthropic SOURCES errors.cpp request.cpp responder.cpp routes.cpp PUBLIC scoria_adapter)
