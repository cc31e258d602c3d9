# find_package(scoria) reads this, and gets the target scoria::scoria.

if(TARGET scoria::scoria)
  return()
endif()

function(_scoria_import)
  get_filename_component(prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(scoria::scoria SHARED IMPORTED)
  set_target_properties(scoria::scoria PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/libscoria.so"
    IMPORTED_SONAME libscoria.so
    INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20)

  # A program has one C++ runtime. If its compiler's is too old for the library, it gets the one that is shipped.
  set(runtime "${prefix}/lib/scoria/libstdc++.so.6")
  if(EXISTS "${runtime}")
    include(CheckCXXSourceCompiles)
    set(CMAKE_REQUIRED_LIBRARIES scoria::scoria)
    set(CMAKE_REQUIRED_QUIET ON)
    check_cxx_source_compiles("#include <scoria/engine.h>\nint main() { scoria::list_devices(); }"
      SCORIA_LINKS_WITH_OWN_RUNTIME)
    if(NOT SCORIA_LINKS_WITH_OWN_RUNTIME)
      set_property(TARGET scoria::scoria PROPERTY INTERFACE_LINK_LIBRARIES "${runtime}")
    endif()
  endif()
endfunction()

_scoria_import()
