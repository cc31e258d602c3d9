find_package(hwy REQUIRED)

scoria_library(cpu
  SOURCES
    attention.cpp cpu_backend.cpp experts.cpp linear.cpp mapping.cpp packed_matrix.cpp plan.cpp
    program.cpp projection.cpp recurrent.cpp row_operations.cpp sampler.cpp state_memory.cpp weights.cpp
    kernels/attention.cpp kernels/fixed_point_product.cpp kernels/float_product.cpp kernels/integer_product.cpp
    kernels/kernels.cpp kernels/recurrent.cpp kernels/rows.cpp kernels/sampling.cpp
  PUBLIC scoria_backend
  PRIVATE hwy::hwy)

# Each kernel is compiled once for every target that remains. These would add build time and no speed, or have
# vectors whose length is unknown until run time.
target_compile_definitions(scoria_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_NEON|HWY_ALL_SVE|HWY_RVV)")
