scoria_library(backend
  SOURCES attachment.cpp backend.cpp code_planes.cpp drafts.cpp kv_format.cpp step.cpp step_queue.cpp
  PUBLIC scoria_graph)

add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(reference)
add_subdirectory(vulkan)

scoria_library(devices
  SOURCES devices.cpp
  PUBLIC scoria_backend
  PRIVATE scoria_cpu scoria_cuda scoria_reference scoria_vulkan)
