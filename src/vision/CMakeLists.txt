add_library(scoria_vision INTERFACE)
