# What `cmake --install` installs: the component `release`, and on request `bundle`. The targets release_files and
# bundle_files build them. Neither holds third-party libraries until relocatable/make.cmake adds them.

include(CMakePackageConfigHelpers)

# The C++ API as one library. It exports no dependency's inline code, which could displace a program's own version.
add_library(scoria_shared SHARED $<TARGET_OBJECTS:scoria_engine>)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_libraries(scoria_shared PRIVATE scoria_engine)
target_link_options(scoria_shared PRIVATE LINKER:--no-undefined,-Bsymbolic-functions,--version-script=${exports})
target_include_directories(scoria_shared INTERFACE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(scoria_shared PROPERTIES OUTPUT_NAME scoria LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})

add_executable(ask ${PROJECT_SOURCE_DIR}/examples/ask.cpp)
target_link_libraries(ask PRIVATE scoria_shared)
set_target_properties(ask PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

# Programs are copied as plain files, because install(TARGETS) would pad the built ones' run path with the current
# folder.
add_custom_target(bundle_files)
install(PROGRAMS $<TARGET_FILE:scoria_shared> DESTINATION lib/scoria COMPONENT bundle EXCLUDE_FROM_ALL)

# scoria_bundle(FOLDER PROGRAM...) skips the programs that this build lacks. It links the others again, to the shared
# library, so that the bundle holds the engine once.
function(scoria_bundle folder)
  foreach(program IN LISTS ARGN)
    if(NOT TARGET ${program})
      continue()
    endif()
    add_executable(bundled_${program} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${program}>)
    get_target_property(libraries ${program} LINK_LIBRARIES)
    target_link_libraries(bundled_${program} PRIVATE scoria_shared ${libraries})
    set_target_properties(bundled_${program} PROPERTIES
      OUTPUT_NAME ${program} LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bundled)
    add_dependencies(bundle_files bundled_${program})
    install(PROGRAMS $<TARGET_FILE:bundled_${program}> DESTINATION ${folder} COMPONENT bundle EXCLUDE_FROM_ALL)
  endforeach()
endfunction()

scoria_bundle(bin scoria)
scoria_bundle(tests cuda_test diffusion_test engine_test images_test model_logits server_test speculation_test vulkan_test)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME release)
add_custom_target(release_files ALL)
add_dependencies(release_files scoria scoria_shared)
install(PROGRAMS $<TARGET_FILE:scoria> DESTINATION bin)
install(PROGRAMS $<TARGET_FILE:scoria_shared> DESTINATION lib)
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
