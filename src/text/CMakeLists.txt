scoria_library(utf8 SOURCES utf8.cpp)
add_subdirectory(tokenizer)
add_subdirectory(jinja)
add_subdirectory(dialects)
