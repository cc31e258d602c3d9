// All that kernels ask of the hardware beyond plain C++. The tests' emulator has its own version of this
// file.
#pragma once

#include <cstddef>
#include <cstdint>

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define UNROLLED_2 _Pragma("unroll 2")
#define UNROLLED_4 _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")

// Exports a function of one structure as the kernel `name`, of which `blocks` should fit a multiprocessor.
// `end_time` is null outside a profile.
#define SCORIA_KERNEL(name, Arguments, threads, blocks, ...)                         \
  extern "C" __global__ void __launch_bounds__(threads, blocks)                      \
      name(const __grid_constant__ Arguments a, Nanoseconds* end_time) {             \
    __VA_ARGS__(a);                                                                  \
    if (end_time != nullptr && threadIdx.x == 0) atomicMax(end_time, device_time()); \
  }

namespace scoria::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

DEVICE unsigned long long device_time() {
  unsigned long long nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
  return nanoseconds;
}

// A kernel may start while the one before it runs. Until this call it may read only weights and the pass's
// records, and write only shared memory. Every block must make the call, so that the order of kernels is
// kept.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Lets a kernel read, without waiting, what was there when the one before it passed await_inputs().
DEVICE void see_earlier_results() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.acquire.gpu;" ::: "memory");
#endif
}

// For a kernel that needs nothing of the one before it, and calls await_inputs() only at its end.
DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The block's one variable of this type in shared memory.
template <typename T>
DEVICE T& shared() {
  __shared__ T variable;
  return variable;
}

// As many bytes as the launch asked for.
DEVICE std::byte* dynamic_shared() {
  extern __shared__ __align__(1024) std::byte dynamic_bytes[];
  return dynamic_bytes;
}

DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// One access, which must be aligned for T.
template <typename T>
DEVICE T load(const void* from) {
  return *static_cast<const T*>(from);
}

template <typename T>
DEVICE void store(void* to, const T& value) {
  *static_cast<T*>(to) = value;
}

DEVICE void sync_block() {
  __syncthreads();
}

// The same for kThreads of the block, whose warps may come from different places in the code.
template <int kThreads>
DEVICE void sync_from_anywhere() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

DEVICE void sync_warp() {
  __syncwarp();
}

template <typename T>
DEVICE T shuffle_xor(T value, int lanes) {
  return __shfl_xor_sync(kAllLanes, value, lanes);
}

// Tells the compiler that all lanes have the same value, so that branches on it cannot split the warp.
DEVICE int uniform(int value) {
  return __shfl_sync(kAllLanes, value, 0);
}

DEVICE uint32_t largest_in_warp(uint32_t value) {
  return __reduce_max_sync(kAllLanes, value);
}

DEVICE uint32_t add_atomically(uint32_t& counter, uint32_t amount) {
  return atomicAdd(&counter, amount);
}

// A hint. The address and the size are multiples of 16.
DEVICE void prefetch_to_l2([[maybe_unused]] const void* from, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(from)),
               "r"(bytes));
#endif
}

// 16 bytes, from global to shared memory.
DEVICE void start_copy(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from))
               : "memory");
}

// The same, without a branch.
DEVICE void start_copy_if(bool wanted, void* to, const void* from) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(
                   shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(int{wanted})
               : "memory");
}

DEVICE void close_copy_group() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Until at most so many of the thread's newest groups are unfinished.
template <int kUnfinished>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kUnfinished) : "memory");
}

// A word holds two f16 numbers, the first in its low half.

DEVICE uint32_t pack_halves(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

DEVICE float widen_half(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// In this form they cost nothing before arithmetic on halves.
DEVICE uint32_t both_low_halves(uint32_t pair) {
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low};}" : "+r"(pair));
  return pair;
}

DEVICE uint32_t both_high_halves(uint32_t pair) {
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high};}" : "+r"(pair));
  return pair;
}

DEVICE uint32_t multiply_halves(uint32_t left, uint32_t right) {
  uint32_t pair;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(left), "r"(right));
  return pair;
}

DEVICE uint32_t multiply_add_halves(uint32_t left, uint32_t right, uint32_t addend) {
  uint32_t pair;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(left), "r"(right), "r"(addend));
  return pair;
}

// Each digit of `choice`, from the lowest, picks one of the eight bytes of `low` and `high`.
DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choice) {
  return __byte_perm(low, high, choice);
}

DEVICE float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// sums += left * right, for 16 x 16 times 16 x 8. Lane 4g + t holds: of `left`, columns 2t and 2t + 1 of rows
// g and g + 8, then the same from column 8; of the right, those rows of column g; of `sums`, columns 2t and
// 2t + 1 of row g, then of row g + 8.
DEVICE void multiply_tiles(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_0, uint32_t right_8) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_0), "r"(right_8));
}

// Four 8 x 8 tiles of f16 from shared memory. Lane 8i + r points at row r of tile i, and lane 4g + t gets
// columns 2t and 2t + 1 of row g of each.
DEVICE void load_tiles(uint32_t (&tiles)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
               : "r"(shared_address(row))
               : "memory");
}

DEVICE void load_transposed_tiles(uint32_t (&tiles)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
               : "r"(shared_address(row))
               : "memory");
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Counts arrivals in shared memory. Each full count ends a phase, and the first phase is even.
struct Signal {
  uint64_t state;
};

// A barrier must follow before its first use.
DEVICE void arm(Signal& signal, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&signal)), "r"(arrivals) : "memory");
}

DEVICE void arrive_if(bool wanted, Signal& signal) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 _, [%0];}" ::"r"(
                   shared_address(&signal)),
               "r"(int{wanted})
               : "memory");
}

// Arrives once the thread's copies so far have finished, without waiting for that.
DEVICE void arrive_after_copies(Signal& signal) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&signal)) : "memory");
}

// By a whole warp: a multiple of 16 bytes, from global to shared memory. The signal's phase cannot end before
// they are there.
DEVICE void start_bulk_copy(void* to, const void* from, int bytes, Signal& signal) {
  asm volatile(
      "{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; @p mbarrier.expect_tx.shared.b64 [%3], %2;"
      "@p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];}" ::"r"(
          shared_address(to)),
      "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(&signal))
      : "memory");
}

// Until the phase of this parity has ended.
DEVICE void await_phase(Signal& signal, int parity) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(
                   shared_address(&signal)),
               "r"(parity)
               : "memory");
}

// Warpgroups of a block trade registers. These say how many each thread ends with.
template <int kRegisters>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Hopper's products run by themselves, on four warps together. Their operands and sums must be left alone
// until await_products() says that they have finished.

// Comes between writes to shared memory and the products that read them, on either side of their barrier.
DEVICE void publish_to_products() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void open_product_group() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

#define SCORIA_SUMS(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define SCORIA_8_SUMS(n)                                                                          \
  SCORIA_SUMS(n), SCORIA_SUMS(n + 1), SCORIA_SUMS(n + 2), SCORIA_SUMS(n + 3), SCORIA_SUMS(n + 4), \
      SCORIA_SUMS(n + 5), SCORIA_SUMS(n + 6), SCORIA_SUMS(n + 7)
#define SCORIA_LEFT "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3])
#define SCORIA_32_PLACES                                                                                 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, " \
  "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SCORIA_PRODUCT_64 "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" SCORIA_32_PLACES "}, "
#define SCORIA_PRODUCT_128                                                                            \
  "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" SCORIA_32_PLACES                            \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, " \
  "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63},"

// Of a panel (base.cuh) that starts on a multiple of 1,024 bytes, from column 16 `step` on.
DEVICE uint64_t describe_panel(const std::byte* panel, int step) {
  constexpr uint64_t kSwizzledBy128 = uint64_t{1} << 62;
  constexpr uint64_t kStride = uint64_t{1024 >> 4} << 32;
  const uint32_t start = (shared_address(panel) & 0x3FFFF) >> 4 | 1 << 16;
  return kSwizzledBy128 | kStride | (start + 2 * step);
}

// multiply_tiles() with 8 or 16 right operands, whose columns are the rows of a panel.
template <int kTiles>
DEVICE void start_product(float (*sums)[4], const uint32_t (&left)[4], const std::byte* right, int step) {
  if constexpr (kTiles == 8) {
    asm volatile(SCORIA_PRODUCT_64 "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
                 : SCORIA_8_SUMS(0)
                 : SCORIA_LEFT, "l"(describe_panel(right, step)));
  } else {
    asm volatile(SCORIA_PRODUCT_128 "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
                 : SCORIA_8_SUMS(0), SCORIA_8_SUMS(8)
                 : SCORIA_LEFT, "l"(describe_panel(right, step)));
  }
}

// The same with 64 rows of a panel on the left. Unless it `adds`, it replaces the sums.
template <int kTiles>
DEVICE void start_shared_product(float (&sums)[kTiles][4], const std::byte* left, const std::byte* right,
                                 int step, bool adds) {
  if constexpr (kTiles == 8) {
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %34, 0;" SCORIA_PRODUCT_64
                 "%32, %33, adds, 1, 1, 0, 0;}"
                 : SCORIA_8_SUMS(0)
                 : "l"(describe_panel(left, step)), "l"(describe_panel(right, step)), "r"(int{adds}));
  } else {
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %66, 0;" SCORIA_PRODUCT_128
                 "%64, %65, adds, 1, 1, 0, 0;}"
                 : SCORIA_8_SUMS(0), SCORIA_8_SUMS(8)
                 : "l"(describe_panel(left, step)), "l"(describe_panel(right, step)), "r"(int{adds}));
  }
}

// With 8 right operands, which are 16 rows of a panel as they stand.
DEVICE void start_transposed_product(float (*sums)[4], const uint32_t (&left)[4], const std::byte* right) {
  asm volatile(SCORIA_PRODUCT_64 "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
               : SCORIA_8_SUMS(0)
               : SCORIA_LEFT, "l"(describe_panel(right, 0)));
}

DEVICE void close_product_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kUnfinished>
DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kUnfinished) : "memory");
}

// These keep the compiler from moving the arithmetic on an operand across the calls above.
template <int kTiles>
DEVICE void pin(float (&sums)[kTiles][4]) {
  UNROLLED for (int tile = 0; tile < kTiles; ++tile) asm volatile("" : SCORIA_SUMS(tile)::"memory");
}

DEVICE void pin(uint32_t (&left)[4]) {
  asm volatile("" : "+r"(left[0]), "+r"(left[1]), "+r"(left[2]), "+r"(left[3])::"memory");
}

#endif

}  // namespace scoria::cuda
