get_target_property(kernels scoria_cuda KERNEL_SOURCES)
if(NOT kernels)
  return()
endif()

# The kernels as plain C++, behind the driver's interface.
add_library(cuda_emulator MODULE emulator/driver.cpp emulator/threads.cpp ${kernels})
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-mf16c;-fno-strict-aliasing")
target_include_directories(cuda_emulator PRIVATE emulator ${PROJECT_SOURCE_DIR}/src)
target_include_directories(cuda_emulator SYSTEM PRIVATE ${SCORIA_CUDA_INCLUDE_DIR})
# Sanitizers cannot follow its coroutines.
target_compile_options(cuda_emulator PRIVATE -fno-sanitize=all -fno-stack-protector)
set(emulator_folder ${PROJECT_BINARY_DIR}/tests/emulator)
set_target_properties(cuda_emulator PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${emulator_folder} CXX_VISIBILITY_PRESET hidden)

scoria_test(cuda SOURCES cuda_test.cpp LIBRARIES scoria_conformance scoria_cuda scoria_devices)
add_dependencies(cuda_test cuda_emulator)
# The emulator is slow, so the quick tests leave out the long batches, and sample the kernels for older GPUs.
set(quick "CudaProgram.*:*/warpgroups:Cuda/Linear.*:*.DecoderMatches*-*.LongRows*:*.BatchSizes/*:*.PromptChunkings/*")
set_tests_properties(cuda PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${emulator_folder};GTEST_FILTER=${quick}")
