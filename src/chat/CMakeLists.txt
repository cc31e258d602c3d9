scoria_library(chat SOURCES chat_template.cpp template_files.cpp PUBLIC scoria_base PRIVATE scoria_jinja)
