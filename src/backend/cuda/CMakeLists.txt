option(SCORIA_CUDA "Build the CUDA back end where there is a toolkit" ON)
set(SCORIA_CUDA_ARCHITECTURES "80;90" CACHE STRING "GPUs to compile for; the driver compiles for later ones from the last")

if(SCORIA_CUDA)
  find_program(SCORIA_NVCC nvcc PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
endif()
set(cuda_version 0)
if(SCORIA_CUDA AND SCORIA_NVCC)
  file(REAL_PATH ${SCORIA_NVCC} nvcc)
  cmake_path(GET nvcc PARENT_PATH toolkit)
  find_path(SCORIA_CUDA_INCLUDE_DIR cuda.h PATHS ${toolkit}/../include NO_DEFAULT_PATH)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE description)
  if(SCORIA_CUDA_INCLUDE_DIR AND description MATCHES "release ([0-9]+)")
    set(cuda_version ${CMAKE_MATCH_1})
  endif()
endif()
if(cuda_version LESS 13)
  scoria_library(cuda SOURCES absent.cpp PUBLIC scoria_backend)
  return()
endif()

foreach(architecture IN LISTS SCORIA_CUDA_ARCHITECTURES)
  list(APPEND every_gpu -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET SCORIA_CUDA_ARCHITECTURES -1 newest)
list(APPEND every_gpu -gencode=arch=compute_${newest},code=compute_${newest})

# Each file of kernels becomes an image that modules.cpp embeds.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel STEM name)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
  set(gpus ${every_gpu})
  if(name MATCHES ^warpgroup_)
    set(gpus -gencode=arch=compute_90a,code=sm_90a)
  endif()
  add_custom_command(OUTPUT ${image}
    COMMAND ${nvcc} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 --expt-relaxed-constexpr --fmad=false ${gpus}
      -Werror all-warnings -Xfatbin -compress-all -I${PROJECT_SOURCE_DIR}/src
      -MD -MF ${image}.d -fatbin -o ${image} ${kernel}
    DEPENDS ${kernel}
    DEPFILE ${image}.d)
  list(APPEND images ${image})
endforeach()
set_source_files_properties(modules.cpp PROPERTIES
  OBJECT_DEPENDS "${images}" COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_BINARY_DIR})

scoria_library(cuda
  SOURCES cuda_backend.cpp device.cpp driver.cpp layout.cpp matrices.cpp memory.cpp modules.cpp pass_runner.cpp
    pass_writer.cpp profiler.cpp program.cpp sequence_memory.cpp settings.cpp step_exchange.cpp stream.cpp supported.cpp
    uploader.cpp weights.cpp
    lowering/lowering.cpp lowering/mixers.cpp lowering/products.cpp lowering/rows.cpp ${images}
  PUBLIC scoria_backend)
target_include_directories(scoria_cuda SYSTEM PRIVATE ${SCORIA_CUDA_INCLUDE_DIR})
set_target_properties(scoria_cuda PROPERTIES KERNEL_SOURCES "${kernels}")
