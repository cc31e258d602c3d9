add_subdirectory(base)
add_subdirectory(backend)
add_subdirectory(models)
add_subdirectory(text)
