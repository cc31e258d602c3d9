# What `cmake --install` installs: the component `release`, and on request `bundle`. The targets release_files and
# bundle_files build them. Neither holds third-party libraries until relocatable/make.cmake adds them.

include(CMakePackageConfigHelpers)

# The C++ API as one library. It exports no dependency's inline code, which could displace a program's own version.
add_library(scoria_shared SHARED $<TARGET_OBJECTS:scoria_engine>)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_libraries(scoria_shared PRIVATE scoria_engine)
target_link_options(scoria_shared PRIVATE LINKER:--no-undefined LINKER:--version-script=${exports})
target_include_directories(scoria_shared INTERFACE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(scoria_shared PROPERTIES OUTPUT_NAME scoria LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})

add_executable(ask ${PROJECT_SOURCE_DIR}/examples/ask.cpp)
target_link_libraries(ask PRIVATE scoria_shared)
set_target_properties(ask PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

# scoria_install(COMPONENT FOLDER TARGET...) skips the targets that this build lacks. It copies them as plain
# programs, because install(TARGETS) would pad the built ones' run path with the current folder.
function(scoria_install component folder)
  if(NOT component STREQUAL release)
    set(on_request EXCLUDE_FROM_ALL)
  endif()
  foreach(target IN LISTS ARGN)
    if(TARGET ${target})
      add_dependencies(${component}_files ${target})
      install(PROGRAMS $<TARGET_FILE:${target}> DESTINATION ${folder} COMPONENT ${component} ${on_request})
    endif()
  endforeach()
endfunction()

add_custom_target(bundle_files)
scoria_install(bundle bin scoria)
scoria_install(bundle tests cuda_test engine_test model_logits vulkan_test)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME release)
add_custom_target(release_files ALL)
scoria_install(release bin scoria)
scoria_install(release lib scoria_shared)
install(DIRECTORY include/scoria DESTINATION include)
install(DIRECTORY docs examples DESTINATION share/doc/scoria)
install(FILES LICENSE README.md DESTINATION share/doc/scoria)
install(FILES deploy/scoria.service DESTINATION lib/systemd/system)

write_basic_package_version_file(scoriaConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/scoriaConfig.cmake ${PROJECT_BINARY_DIR}/scoriaConfigVersion.cmake DESTINATION lib/cmake/scoria)

foreach(script bash-completion/completions/scoria zsh/site-functions/_scoria fish/vendor_completions.d/scoria.fish)
  string(REGEX MATCH "^[a-z]+" shell ${script})
  cmake_path(GET script PARENT_PATH folder)
  set(file ${PROJECT_BINARY_DIR}/share/${script})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/${folder})
  add_custom_command(OUTPUT ${file} COMMAND scoria completions ${shell} > ${file} DEPENDS scoria VERBATIM)
  target_sources(release_files PRIVATE ${file})
  install(FILES ${file} DESTINATION share/${folder})
endforeach()
