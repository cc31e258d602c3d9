// Square cooperative matrices, f16 in and f32 out. Their layout across lanes is opaque, so kernels touch
// elements only in ways that do not depend on it.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require

layout(constant_id = 10) const uint FRAGMENT = 16;

#define Left coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define HalfSums coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

// A chunk is 16 bytes: eight halves.
const uint FRAGMENT_CHUNKS = FRAGMENT / 8;

layout(buffer_reference, buffer_reference_align = 16) restrict readonly buffer InFloats { float at[]; };
layout(buffer_reference, buffer_reference_align = 16) restrict writeonly buffer OutFloats { float at[]; };
layout(buffer_reference, buffer_reference_align = 16) restrict readonly buffer InChunks { uvec4 at[]; };
