add_library(scoria_convert INTERFACE)
