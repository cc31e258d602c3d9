find_package(JPEG REQUIRED GLOBAL)
find_package(PNG REQUIRED GLOBAL)
find_path(WEBP_INCLUDE_DIR webp/demux.h REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)
find_library(WEBP_DEMUX_LIBRARY webpdemux REQUIRED)

scoria_library(image
  SOURCES decode.cpp exif.cpp header.cpp jpeg.cpp png.cpp resize.cpp webp.cpp
  PUBLIC scoria_base
  PRIVATE JPEG::JPEG PNG::PNG ${WEBP_DEMUX_LIBRARY} ${WEBP_LIBRARY})
target_include_directories(scoria_image SYSTEM PRIVATE ${WEBP_INCLUDE_DIR})
