add_subdirectory(tokenizer)
add_subdirectory(jinja)
add_subdirectory(dialects)
add_subdirectory(grammar)
