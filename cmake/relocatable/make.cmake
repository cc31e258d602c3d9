# Makes an installed tree independent of the conda environment that built it:
#
#   cmake -DPREFIX=TREE -DTOOLCHAIN=ENVIRONMENT -DMANIFEST=environment.yml [-DFOR_TESTS=ON] -P make.cmake
#
# With FOR_TESTS the tree gets no libcurl, no data and no licences.

cmake_minimum_required(VERSION 3.28)
include(${CMAKE_CURRENT_LIST_DIR}/libraries.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/licences.cmake)

if(FOR_TESTS)
  add_libraries(libraries WITHOUT "^libcurl")
  return()
endif()
add_libraries(libraries)
list(TRANSFORM libraries PREPEND lib/ OUTPUT_VARIABLE shipped)

file(COPY "${TOOLCHAIN}/ssl/cacert.pem" DESTINATION "${PREFIX}/share/scoria" NO_SOURCE_PERMISSIONS)
list(APPEND shipped ssl/cacert.pem)

# This ncurses files a terminal under its first letter in hexadecimal, so it cannot read the system's.
set(terminals alacritty ansi dumb foot gnome-256color konsole* linux putty* rxvt* screen screen-256color
  screen.xterm-256color st st-256color tmux* vt100 vte* wezterm xterm xterm-256color xterm-color xterm-direct)
list(TRANSFORM terminals PREPEND "${TOOLCHAIN}/share/terminfo/*/")
file(GLOB terminals RELATIVE "${TOOLCHAIN}/share" ${terminals})
foreach(terminal IN LISTS terminals)
  cmake_path(GET terminal PARENT_PATH folder)
  file(MAKE_DIRECTORY "${PREFIX}/share/scoria/${folder}")
  file(COPY_FILE "${TOOLCHAIN}/share/${terminal}" "${PREFIX}/share/scoria/${terminal}")
endforeach()
# These two call themselves by a longer name.
file(COPY_FILE "${TOOLCHAIN}/share/terminfo/6b/kitty" "${PREFIX}/share/scoria/terminfo/78/xterm-kitty")
file(COPY_FILE "${TOOLCHAIN}/share/terminfo/67/ghostty" "${PREFIX}/share/scoria/terminfo/78/xterm-ghostty")

add_licences(${shipped})
