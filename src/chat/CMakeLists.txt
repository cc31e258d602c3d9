scoria_library(chat
  SOURCES chat_template.cpp conversation.cpp history.cpp images.cpp template_files.cpp
          template_input.cpp template_traits.cpp tools.cpp
  PUBLIC scoria_base scoria_dialects
  PRIVATE scoria_jinja)
