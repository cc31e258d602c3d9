scoria_library(adapter
  SOURCES
    conversation.cpp fresh_id.cpp image_reader.cpp images.cpp part_responder.cpp settings.cpp single_reply.cpp
    urls.cpp
  PUBLIC scoria_serving
  PRIVATE scoria_hub scoria_image)
