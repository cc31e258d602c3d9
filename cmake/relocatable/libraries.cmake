# Copies the toolchain's libraries that a tree needs into its lib/scoria. In lib/ itself they would displace the
# system's wherever the prefix is /usr/local.

set(not_from_toolchain "^(ld-linux.*|lib(c|dl|m|pthread|resolv|rt|scoria|util))\\.so")

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  return(PROPAGATE output)
endfunction()

# Gives `needed`: what the file is linked to, apart from glibc and Scoria.
function(find_linked file)
  run(patchelf --print-needed "${file}")
  string(REGEX MATCHALL "[^\n]+" needed "${output}")
  list(FILTER needed EXCLUDE REGEX "${not_from_toolchain}")
  foreach(name IN LISTS needed)
    if(NOT EXISTS "${TOOLCHAIN}/lib/${name}")
      message(FATAL_ERROR "${file} needs ${name}, which is neither glibc's nor in ${TOOLCHAIN}")
    endif()
  endforeach()
  return(PROPAGATE needed)
endfunction()

# Gives `opened`: the toolchain's libraries that the file names, and so may open at run time.
function(find_opened file)
  set(pattern "lib[A-Za-z0-9_+-]+\\.so\\.[0-9]+")
  file(STRINGS "${file}" texts REGEX "${pattern}$")
  string(REGEX MATCHALL "${pattern}" names "${texts}")
  set(opened "")
  foreach(name IN LISTS names)
    if(EXISTS "${TOOLCHAIN}/lib/${name}")
      list(APPEND opened ${name})
    endif()
  endforeach()
  return(PROPAGATE opened)
endfunction()

# Conda writes the environment's path into the libraries that it installs. On another machine anyone might create
# that folder, and OpenSSL would load modules from it. Slashes pad each replacement to the same length.
function(forget_toolchain file)
  string(LENGTH "${TOOLCHAIN}" length)
  math(EXPR length "${length} - 3")
  string(REPEAT / ${length} slashes)
  string(REGEX REPLACE "[][\\.*^$|]" "\\\\\\0" path "${TOOLCHAIN}")
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C
    sed -i -e "s|${path}/ssl/cert|${slashes}etc/ssl/cert|g" -e "s|${path}|${slashes}usr|g" "${file}"
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# add_libraries(NAMES [WITHOUT REGEX]) also strips the tree's own programs and points them at the copies.
function(add_libraries result)
  cmake_parse_arguments(ARG "" WITHOUT "" ${ARGN})
  file(GLOB programs "${PREFIX}/bin/*" "${PREFIX}/tests/*" "${PREFIX}/lib/*.so" "${PREFIX}/lib/scoria/*")
  foreach(program IN LISTS programs)
    run(strip "${program}")
    find_linked("${program}")
    find_opened("${program}")
    list(APPEND waiting ${needed} ${opened})
    # RPATH, unlike RUNPATH, also serves the system's libraries that are opened later. Otherwise libnats could bring
    # in an OpenSSL that is too old for this libcurl.
    run(patchelf --force-rpath --set-rpath "$ORIGIN/../lib/scoria" "${program}")
    forget_toolchain("${program}")
  endforeach()
  if(ARG_WITHOUT)
    list(FILTER waiting EXCLUDE REGEX "${ARG_WITHOUT}")
  endif()

  file(MAKE_DIRECTORY "${PREFIX}/lib/scoria")
  set(copied "")
  while(waiting)
    list(POP_FRONT waiting name)
    if(name IN_LIST copied)
      continue()
    endif()
    list(APPEND copied ${name})
    set(copy "${PREFIX}/lib/scoria/${name}")
    run(strip --strip-unneeded -o "${copy}" "${TOOLCHAIN}/lib/${name}")
    run(patchelf --force-rpath --set-rpath "$ORIGIN" "${copy}")
    forget_toolchain("${copy}")
    find_linked("${copy}")
    list(APPEND waiting ${needed})
  endwhile()
  set(${result} ${copied} PARENT_SCOPE)
endfunction()
