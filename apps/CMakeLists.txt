find_package(CLI11 REQUIRED GLOBAL)
find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp)
add_executable(scoria ${sources})
target_include_directories(scoria PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(scoria SYSTEM PRIVATE ${EDIT_INCLUDE_DIR})
target_link_libraries(scoria PRIVATE
  scoria_checkpoint scoria_convert scoria_engine scoria_fleet scoria_hub scoria_perplexity scoria_server CLI11::CLI11 ${EDIT_LIBRARY})
set_property(SOURCE command_line.cpp PROPERTY COMPILE_DEFINITIONS SCORIA_VERSION="${PROJECT_VERSION}")

find_file(VULKAN_DRIVER_FOLDER icd.d PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES share/vulkan)
configure_file(scoria-lavapipe.in scoria-lavapipe @ONLY)
add_custom_command(TARGET scoria POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E copy scoria-lavapipe $<TARGET_FILE_DIR:scoria>)
