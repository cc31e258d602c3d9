# Tests of the GPU back ends beyond the quick ones. The configuration Gpu runs them on the machine's own devices, and
# Slow runs CUDA's on the emulator.

function(scoria_gpu_test name program filter)
  add_test(NAME gpu_${name} COMMAND ${program} --gtest_brief=1 --gtest_filter=${filter} CONFIGURATIONS Gpu)
  set_tests_properties(gpu_${name} PROPERTIES LABELS gpu ENVIRONMENT SCORIA_TEST_LARGE=1 RUN_SERIAL ON)
endfunction()

scoria_gpu_test(vulkan vulkan_test *)
if(TARGET cuda_test)
  scoria_gpu_test(cuda cuda_test *)
  add_test(NAME emulated_cuda COMMAND cuda_test --gtest_brief=1 CONFIGURATIONS Slow)
  set(emulated emulated_cuda)
endif()
foreach(suite IN ITEMS diffusion engine images server speculation)
  scoria_gpu_test(${suite} ${suite}_test *vulkan*:*cuda*)
  if(TARGET cuda_test)
    add_test(NAME emulated_${suite} COMMAND ${suite}_test --gtest_brief=1 --gtest_filter=*cuda* CONFIGURATIONS Slow)
    list(APPEND emulated emulated_${suite})
  endif()
endforeach()
if(emulated)
  set_tests_properties(${emulated} PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/emulator)
endif()
