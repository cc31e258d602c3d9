add_library(scoria_image INTERFACE)
