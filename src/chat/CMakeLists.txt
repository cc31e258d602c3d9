scoria_library(chat SOURCES chat_template.cpp conversation.cpp template_files.cpp PUBLIC scoria_base PRIVATE scoria_jinja)
