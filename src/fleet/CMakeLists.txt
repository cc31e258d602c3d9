add_library(scoria_fleet INTERFACE)
