// Takes the place of the kernels' hardware.cuh, which says what each function does. The layouts follow the
// PTX manual. Only a GPU can show that they were read rightly.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "threads.h"

#define DEVICE inline
#define UNROLLED
#define UNROLLED_2
#define UNROLLED_4
#define ROLLED

#define SCORIA_KERNEL(name, Arguments, threads, blocks, ...)                                              \
  [[maybe_unused]] static const bool name##_is_added =                                                    \
      emulator::add_kernel({#name, [](const void* a) { __VA_ARGS__(*static_cast<const Arguments*>(a)); }, \
                            threads, sizeof(Arguments)});

#define threadIdx emulator::place.thread
#define blockIdx emulator::place.block
#define blockDim emulator::place.block_size
#define gridDim emulator::place.grid_size

namespace scoria::cuda {

using emulator::await_inputs;
using emulator::dynamic_shared;

inline void see_earlier_results() {}
inline void admit_next_kernel() {}

template <typename T>
T min(T left, T right) {
  return std::min(left, right);
}

template <typename T>
T max(T left, T right) {
  return std::max(left, right);
}

inline uint32_t __float_as_uint(float value) {
  return std::bit_cast<uint32_t>(value);
}

inline float __uint_as_float(uint32_t bits) {
  return std::bit_cast<float>(bits);
}

inline int __clz(int bits) {
  return std::countl_zero(static_cast<uint32_t>(bits));
}

inline float __fdividef(float dividend, float divisor) {
  return dividend / divisor;
}

inline float rsqrtf(float value) {
  return 1 / std::sqrt(value);
}

[[noreturn]] inline void __trap() {
  emulator::fault("the kernel trapped");
}

template <typename T>
T& shared() {
  static T variable;
  static uint64_t last_block = 0;
  emulator::claim_shared(&variable, sizeof variable, last_block);
  return variable;
}

inline uint32_t shared_address(const void* pointer) {
  return emulator::dynamic_shared_offset(pointer);
}

inline void expect_aligned(const void* pointer, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(pointer) % bytes != 0) emulator::fault("an access is not aligned");
}

template <typename T>
T load(const void* from) {
  expect_aligned(from, alignof(T));
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(void* to, const T& value) {
  expect_aligned(to, alignof(T));
  std::memcpy(to, &value, sizeof value);
}

// Every lane's `value`.
template <typename T>
class Offers {
 public:
  Offers(int tag, const T& value) : offers_(emulator::meet_warp(tag, &value, sizeof value)) {
    static_assert(sizeof(T) <= sizeof(emulator::Offer));
  }

  const T& operator[](int lane) const { return *reinterpret_cast<const T*>(&offers_[lane]); }

 private:
  const emulator::Offer* offers_;
};

inline int own_lane() {
  return static_cast<int>(threadIdx.x % emulator::kLanes);
}

inline void sync_block() {
  emulator::meet_block();
}

template <int kThreads>
void sync_from_anywhere() {
  emulator::meet_some(kThreads);
}

inline void sync_warp() {
  Offers(__LINE__, 0);
}

template <typename T>
T shuffle_xor(T value, int lanes) {
  return Offers(-lanes, value)[own_lane() ^ lanes];
}

inline int uniform(int value) {
  return Offers(__LINE__, value)[0];
}

inline uint32_t largest_in_warp(uint32_t value) {
  const Offers all(__LINE__, value);
  for (int lane = 0; lane < emulator::kLanes; ++lane) value = std::max(value, all[lane]);
  return value;
}

inline uint32_t add_atomically(uint32_t& counter, uint32_t amount) {
  return (counter += amount) - amount;
}

inline void prefetch_to_l2(const void* from, int bytes) {
  const auto* last = static_cast<const volatile std::byte*>(from) + bytes - 1;
  expect_aligned(from, 16);
  if (bytes <= 0 || bytes % 16 != 0) emulator::fault("a prefetch has a bad size");
  [[maybe_unused]] const std::byte touched = *last;
}

// Until it finishes, the copy's place holds NaN.
inline void start_copy(void* to, const void* from) {
  expect_aligned(from, 16);
  std::memset(dynamic_shared() + shared_address(to), 0xFF, 16);
  emulator::defer(emulator::Queue::copies,
                  {[](const emulator::Deferred& copy) { std::memcpy(copy.to, copy.from, 16); }, to, from});
}

inline void start_copy_if(bool wanted, void* to, const void* from) {
  if (wanted) start_copy(to, from);
}

inline void close_copy_group() {
  emulator::close_group(emulator::Queue::copies);
}

template <int kUnfinished>
void await_copies() {
  emulator::finish_groups(emulator::Queue::copies, kUnfinished);
}

inline __m128 widen_pair(uint32_t pair) {
  return _mm_cvtph_ps(_mm_cvtsi32_si128(static_cast<int>(pair)));
}

inline uint32_t narrow_pair(__m128 pair) {
  return _mm_cvtsi128_si32(_mm_cvtps_ph(pair, _MM_FROUND_TO_NEAREST_INT));
}

inline uint32_t pack_halves(float first, float second) {
  return narrow_pair(_mm_setr_ps(first, second, 0, 0));
}

inline float widen_half(uint16_t bits) {
  return _cvtsh_ss(bits);
}

inline uint32_t both_low_halves(uint32_t pair) {
  return (pair & 0xFFFF) * 0x10001;
}

inline uint32_t both_high_halves(uint32_t pair) {
  return (pair >> 16) * 0x10001;
}

inline uint32_t multiply_halves(uint32_t left, uint32_t right) {
  return narrow_pair(widen_pair(left) * widen_pair(right));
}

inline uint32_t multiply_add_halves(uint32_t left, uint32_t right, uint32_t addend) {
  return narrow_pair(widen_pair(left) * widen_pair(right) + widen_pair(addend));
}

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choice) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (choice >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}

inline float fast_exp2(float x) {
  return x < -126 ? 0 : std::exp2(x);
}

// Of a row or a column, the four numbers that one lane has.
inline __m128 widen_words(uint32_t first, uint32_t from_8) {
  return _mm_cvtph_ps(_mm_setr_epi32(static_cast<int>(first), static_cast<int>(from_8), 0, 0));
}

// `row(half, t)` and `column(index, t)` give lane t's share of the two rows and two columns of this lane's
// sums.
template <typename Row, typename Column>
void accumulate(float* sums, const Row& row, const Column& column) {
  for (int i = 0; i < 4; ++i) {
    __m128 products = row(i / 2, 0) * column(i % 2, 0);
    for (int t = 1; t < 4; ++t) products += row(i / 2, t) * column(i % 2, t);
    sums[i] += (products[0] + products[1]) + (products[2] + products[3]);
  }
}

struct Shares {
  __m128 rows[2];
  __m128 column;
};

inline void multiply_tiles(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_0, uint32_t right_8) {
  const Offers all(__LINE__, Shares{{widen_words(left[0], left[2]), widen_words(left[1], left[3])},
                                    widen_words(right_0, right_8)});
  const int lane = own_lane();
  accumulate(
      sums, [&](int half, int t) { return all[lane / 4 * 4 + t].rows[half]; },
      [&](int index, int t) { return all[(lane % 4 * 2 + index) * 4 + t].column; });
}

struct TileRow {
  uint16_t numbers[8];
};

inline void load_tiles(uint32_t (&tiles)[4], const void* row, bool transposes = false) {
  const Offers rows(__LINE__, load<TileRow>(dynamic_shared() + shared_address(row)));
  const int g = own_lane() / 4;
  const int first = own_lane() % 4 * 2;
  for (int tile = 0; tile < 4; ++tile) {
    const auto number = [&](int i) {
      return transposes ? rows[8 * tile + i].numbers[g] : rows[8 * tile + g].numbers[i];
    };
    tiles[tile] = number(first) | uint32_t{number(first + 1)} << 16;
  }
}

inline void load_transposed_tiles(uint32_t (&tiles)[4], const void* row) {
  load_tiles(tiles, row, true);
}

using emulator::await_phase;
using emulator::Signal;

inline void arm(Signal& signal, int arrivals) {
  signal = Signal(arrivals);
}

inline void arrive_if(bool wanted, Signal& signal) {
  if (wanted) emulator::arrive(signal);
}

inline void arrive_after_copies(Signal& signal) {
  close_copy_group();
  await_copies<0>();
  emulator::arrive(signal);
}

inline void start_bulk_copy(void* to, const void* from, int bytes, Signal& /*signal*/) {
  expect_aligned(from, 16);
  if (bytes % 16 != 0) emulator::fault("a bulk copy has a bad size");
  if (own_lane() == 0) std::memcpy(dynamic_shared() + shared_address(to), from, bytes);
}

template <int kRegisters>
void give_up_registers() {}

template <int kRegisters>
void take_registers() {}

inline void publish_to_products() {}
inline void open_product_group() {}

inline const std::byte* panel_place(const void* panel, int row, int column) {
  return static_cast<const std::byte*>(panel) + 128 * row + 16 * (column / 8 ^ row % 8) + column % 8 * 2;
}

// Lane t's share of 16 columns of a panel's row.
inline __m128 panel_share(const void* panel, int row, int step, int t) {
  const auto word = [&](int first) {
    return load<uint32_t>(panel_place(panel, row, 16 * step + first + 2 * t));
  };
  return widen_words(word(0), word(8));
}

// `row(half, t)` is as for accumulate(), and `column(index, t)` counts the columns of all tiles.
template <typename Row, typename Column>
void accumulate_tiles(void* sums, int tiles, const Row& row, const Column& column) {
  for (int tile = 0; tile < tiles; ++tile) {
    accumulate(static_cast<float*>(sums) + 4 * tile, row,
               [&](int index, int t) { return column(8 * tile + own_lane() % 4 * 2 + index, t); });
  }
}

template <typename Column>
void finish_from_registers(const emulator::Deferred& product, int tiles, const Column& column) {
  const auto* words = static_cast<const uint32_t*>(product.from);
  const Offers all(__LINE__, Shares{{widen_words(words[0], words[2]), widen_words(words[1], words[3])}});
  accumulate_tiles(
      product.to, tiles, [&](int half, int t) { return all[own_lane() / 4 * 4 + t].rows[half]; }, column);
}

inline void expect_panel(const void* panel) {
  if (shared_address(panel) % 1024 != 0) emulator::fault("a product's operand is not aligned");
}

// Products read their operands only when they finish, so that one that is changed too soon shows.
template <int kTiles>
void start_product(float (*sums)[4], const uint32_t (&left)[4], const std::byte* right, int step) {
  expect_panel(right);
  const auto finish = [](const emulator::Deferred& product) {
    finish_from_registers(product, kTiles, [&](int index, int t) {
      return panel_share(product.more, index, product.number, t);
    });
  };
  emulator::defer(emulator::Queue::products, {finish, sums, left, right, step});
}

template <int kTiles>
void start_shared_product(float (&sums)[kTiles][4], const std::byte* left, const std::byte* right, int step,
                          bool adds) {
  expect_panel(left);
  expect_panel(right);
  const auto finish = [](const emulator::Deferred& product) {
    const int row = static_cast<int>(threadIdx.x / emulator::kLanes % 4) * 16 + own_lane() / 4;
    accumulate_tiles(
        product.to, kTiles,
        [&](int half, int t) { return panel_share(product.from, row + 8 * half, product.number, t); },
        [&](int index, int t) { return panel_share(product.more, index, product.number, t); });
  };
  const auto clear = [](const emulator::Deferred& product) { std::memset(product.to, 0, sizeof sums); };
  if (!adds) emulator::defer(emulator::Queue::products, {clear, sums});
  emulator::defer(emulator::Queue::products, {finish, sums, left, right, step});
}

inline void start_transposed_product(float (*sums)[4], const uint32_t (&left)[4], const std::byte* right) {
  expect_panel(right);
  const auto finish = [](const emulator::Deferred& product) {
    finish_from_registers(product, 8, [&](int index, int t) {
      const auto number = [&](int row) {
        return uint32_t{load<uint16_t>(panel_place(product.more, 2 * t + row, index))};
      };
      return widen_words(number(0) | number(1) << 16, number(8) | number(9) << 16);
    });
  };
  emulator::defer(emulator::Queue::products, {finish, sums, left, right});
}

inline void close_product_group() {
  emulator::close_group(emulator::Queue::products);
}

template <int kUnfinished>
void await_products() {
  emulator::finish_groups(emulator::Queue::products, kUnfinished);
}

inline void pin(const auto& /*registers*/) {}

}  // namespace scoria::cuda
