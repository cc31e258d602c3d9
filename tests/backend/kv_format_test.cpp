// The format of quantized keys and values against its definition, since the reference shares its code.
#include "backend/kv_format.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "base/floats.h"

namespace scoria::testing {
namespace {

using Numbers = std::array<float, kKvGroupSize>;
using Codes = std::array<int8_t, kKvGroupSize>;

TEST(KvFormat, MixesEachGroupByTheWalshHadamardMatrix) {
  for (unsigned column = 0; column < kKvGroupSize; ++column) {
    std::vector<float> head(2 * kKvGroupSize);
    head[kKvGroupSize + column] = std::sqrt(32.0F);
    mix_groups(head);
    for (unsigned row = 0; row < kKvGroupSize; ++row) {
      EXPECT_EQ(head[row], 0);
      EXPECT_FLOAT_EQ(head[kKvGroupSize + row], std::popcount(row & column) % 2 == 0 ? 1 : -1);
    }
  }
}

TEST(KvFormat, GivesTheLowestCodeToTheLargestMagnitude) {
  const KvGroup four = quantize_group(Numbers{1, 4, -3.9F, 0.25F, 0.75F, -0.3F}.data(), 4);
  EXPECT_EQ(f16_to_float(four.scale), -0.5F);
  EXPECT_EQ(four.codes, (Codes{-2, -8, 7, 0, -2, 1}));

  const KvGroup tied = quantize_group(Numbers{4, -4, 1}.data(), 5);
  EXPECT_EQ(f16_to_float(tied.scale), 0.25F);
  EXPECT_EQ(tied.codes, (Codes{15, -16, 4}));
  EXPECT_EQ(quantize_group(Numbers{-128, 126.5F, 127.9F}.data(), 8).codes, (Codes{-128, 126, 127}));
}

TEST(KvFormat, ScalesBeyondF16) {
  const KvGroup tiny = quantize_group(Numbers{1e-9F}.data(), 8);
  EXPECT_EQ(f16_to_float(tiny.scale), 0);
  EXPECT_EQ(tiny.codes, Codes{});
  EXPECT_TRUE(std::isinf(f16_to_float(quantize_group(Numbers{1e6F}.data(), 4).scale)));
}

}  // namespace
}  // namespace scoria::testing
