scoria_library(adapter
  SOURCES conversation.cpp fresh_id.cpp part_responder.cpp settings.cpp single_reply.cpp
  PUBLIC scoria_serving)
