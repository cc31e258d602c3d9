# An object library, because the linker would drop tests that nothing refers to from an archive.
add_library(scoria_conformance OBJECT
  conformance/allocation_count.cpp
  conformance/attached_test.cpp
  conformance/attention_test.cpp
  conformance/canvas_test.cpp
  conformance/conformance.cpp
  conformance/elementwise_test.cpp
  conformance/experts_test.cpp
  conformance/hybrid_test.cpp
  conformance/image_test.cpp
  conformance/invariance_test.cpp
  conformance/linear_test.cpp
  conformance/playback.cpp
  conformance/quantized_kv_test.cpp
  conformance/recurrent_test.cpp
  conformance/sampler_test.cpp
  conformance/seeded_weights.cpp
  conformance/steps_test.cpp
  conformance/window_test.cpp)
target_include_directories(scoria_conformance PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(scoria_conformance PUBLIC scoria_reference GTest::gtest)
target_compile_options(scoria_conformance PRIVATE -O0)

scoria_test(reference SOURCES kv_format_test.cpp reference_test.cpp LIBRARIES scoria_reference)
scoria_test(cpu SOURCES cpu_test.cpp LIBRARIES scoria_conformance scoria_cpu)
scoria_test(vulkan SOURCES vulkan_test.cpp LIBRARIES scoria_conformance scoria_vulkan)
# lavapipe compiles a kernel in about a second, so the quick tests only sample the lower tiers.
set(quick "VulkanLimits.*" "VulkanSettings.*" "*/matrix" "*.EveryFormat*/portable"
  "*.DecoderMatches*" "*.RolesWhereTheyAgree/*")
list(JOIN quick ":" quick)
set_tests_properties(vulkan PROPERTIES ENVIRONMENT "GTEST_FILTER=${quick}")
add_test(NAME vulkan_lower_tiers COMMAND vulkan_test --gtest_brief=1 --gtest_filter=*/portable:*/integer
  CONFIGURATIONS Slow)
