// What every kernel starts with. Memory is reached by address, so nothing here checks bounds.
// Specialization constants are numbered as in kernel.h.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#pragma use_vulkan_memory_model

#define Address uint64_t

// A GPU needs these loops unrolled to keep their arrays in registers. lavapipe would take minutes to compile that. It
// unrolls short loops by itself, which kernels with bulky bodies forbid by defining BULKY.
#if !SOFTWARE
#define UNROLLED [[unroll]]
#elif defined(BULKY)
#define UNROLLED [[dont_unroll]]
#else
#define UNROLLED
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint THREADS = 64;
layout(constant_id = 2) const uint SUBGROUP = 32;

const uint PAGE_TOKENS = 32;
const float LOG2_E = 1.44269504;
const float LOWEST = -1e30;  // stands in for minus infinity, which not every driver's arithmetic preserves

layout(buffer_reference, buffer_reference_align = 16) restrict readonly buffer In16 { uvec4 value; };
layout(buffer_reference, buffer_reference_align = 8) restrict readonly buffer In8 { uvec2 value; };
layout(buffer_reference, buffer_reference_align = 4) restrict readonly buffer In4 { uint value; };
layout(buffer_reference, buffer_reference_align = 8) restrict readonly buffer InAddress { Address value; };
layout(buffer_reference, buffer_reference_align = 16) restrict writeonly buffer Out16 { uvec4 value; };
layout(buffer_reference, buffer_reference_align = 8) restrict writeonly buffer Out8 { uvec2 value; };
layout(buffer_reference, buffer_reference_align = 4) restrict writeonly buffer Out4 { uint value; };

// Accesses through these stay on their side of a barrier. Compilers move other loads down to their first use.
layout(buffer_reference, buffer_reference_align = 16) nonprivate buffer Fenced16 { uvec4 value; };
layout(buffer_reference, buffer_reference_align = 8) nonprivate buffer Fenced8 { uvec2 value; };
layout(buffer_reference, buffer_reference_align = 4) nonprivate buffer Fenced4 { uint value; };

// A quad is four consecutive floats of a row.
vec4 load_quad(Address row, uint quad) { return uintBitsToFloat(In16(row + quad * 16).value); }
void store_quad(Address row, uint quad, vec4 value) { Out16(row + quad * 16).value = floatBitsToUint(value); }
float load_float(Address row, uint column) { return uintBitsToFloat(In4(row + column * 4).value); }
Address row_address(Address first, uint stride_bytes, uint row) { return first + Address(row) * stride_bytes; }

// `wanted ? *address : otherwise`, for an address that is the same in all threads. lavapipe makes such a load even in
// a short branch that no thread takes, and without AVX-512's masks it then faults. `harmless` is always readable.
uint load_word_if(bool wanted, Address address, Address harmless, uint otherwise) {
#if SOFTWARE
  const uint word = In4(wanted ? address : harmless).value;
  return wanted ? word : otherwise;
#else
  return wanted ? In4(address).value : otherwise;
#endif
}

// The same for a row that may be absent, and is then zeros.
float optional_float(Address row, uint column, Address harmless) {
  return uintBitsToFloat(load_word_if(row != 0, row + column * 4, harmless, 0));
}

// A quad of a row that may be absent. Loads on either side of a branch would wait for each other.
vec4 quad_or(Address row, uint quad, vec4 absent, Address harmless) {
  return mix(absent, load_quad(row != 0 ? row + quad * 16 : harmless, 0), bvec4(row != 0));
}

// Whether a row of the bucket is not one of the pass's. The first always is, and need not wait for the count.
bool is_absent(uint row, Address row_count) { return row > 0 && row >= In4(row_count).value; }

bvec4 within(uint quad, uint width) { return lessThan(quad * 4 + uvec4(0, 1, 2, 3), uvec4(width)); }

// The quad with its columns from `width` on set to zero: padding may hold anything.
vec4 without_padding(vec4 value, uint quad, uint width) { return mix(vec4(0), value, within(quad, width)); }

uvec2 pack_halves(vec4 value) { return uvec2(packHalf2x16(value.xy), packHalf2x16(value.zw)); }
vec4 unpack_halves(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }

bool is_finite(float value) { return (floatBitsToUint(value) & 0x7F800000u) != 0x7F800000u; }

// Integers in the order of the floats.
uint rank_of(float value) {
  const uint bits = floatBitsToUint(value == 0 ? 0 : value);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000u;
}

// Unlike gl_LocalInvocationIndex, this is certain to count along a subgroup's lanes. The remainder changes nothing,
// but tells the compiler how often a loop over the threads can run.
uint thread_index() { return (gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID) % THREADS; }

// Sums are spelled out and `precise`, so that every variant of a kernel rounds alike.
float add_products(vec4 a, vec4 b, float sum) {
  precise float result = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
  return result;
}

float largest_of(vec4 value) { return max(max(value.x, value.y), max(value.z, value.w)); }

// An octet is eight neighbouring threads, which share a subgroup on every device. All eight call together.
float octet_sum(float value) {
  precise float sum = value;
  UNROLLED for (uint lane = 1; lane < 8; lane *= 2) sum += subgroupShuffleXor(sum, lane);
  return sum;
}

float octet_max(float value) {
  UNROLLED for (uint lane = 1; lane < 8; lane *= 2) value = max(value, subgroupShuffleXor(value, lane));
  return value;
}

float inverse_rms(float sum_of_squares, uint count, float epsilon) {
  precise float mean = fma(sum_of_squares, 1.0 / float(count), epsilon);
  return inversesqrt(mean);
}
