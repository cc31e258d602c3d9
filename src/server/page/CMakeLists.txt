# Each file of static/ becomes an entry of kFiles in page.cpp.
file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/static
  static/*.css static/*.html static/*.js static/*.svg)
foreach(name IN LISTS names)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS static/${name})
  file(READ static/${name} digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escapes "${digits}")
  string(APPEND entries "{\"${name}\", \"${escapes}\"sv},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "${entries}")

scoria_library(page SOURCES page.cpp PUBLIC scoria_http)
target_include_directories(scoria_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
