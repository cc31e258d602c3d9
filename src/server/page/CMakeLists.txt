add_library(scoria_page INTERFACE)
