// The tests that every back end must pass. A test program links scoria_conformance and says
//   SCORIA_INSTANTIATE_CONFORMANCE(Name, variants());
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/conformance/playback.h"

namespace scoria::testing {

// Bounds on |found - expected| / |expected| over one row that went through one operation.
struct Tolerances {
  double float_weights = 2e-3;      // activations may be rounded to f16
  double quantized_weights = 2e-2;  // or to 8 bits
  double attention = 4e-3;          // keys and values are kept in f16
  double elementwise = 1e-4;        // f32 throughout, with a device's own exponential
  double recurrent = 4e-3;          // the chunked form of the delta rule may multiply in f16
};

// One way to run a back end: an instruction set, or a tier on a device.
struct Variant {
  std::string name;  // letters, digits and underscores
  // Returns null if this machine cannot run the variant, which skips its tests.
  std::function<std::unique_ptr<Backend>(const BackendOptions&)> open;
  Tolerances tolerances;
  // Whether a new shape of kernel costs nothing to try. Other variants sweep widely under SCORIA_TEST_LARGE.
  bool compiles_quickly = false;

  friend std::ostream& operator<<(std::ostream& out, const Variant& variant) { return out << variant.name; }
};

// Opens the variant with poisoned memory.
class Conformance : public ::testing::TestWithParam<Variant> {
 protected:
  void SetUp() override;

  static std::unique_ptr<Backend> open(int threads);
  static double tolerance(const WeightFormat& format);

  // The first cases, and the others too in a wide sweep.
  template <typename Case>
  static std::vector<Case> sweep(std::vector<Case> cases, const std::vector<Case>& others) {
    if (sweeps_widely()) cases.insert(cases.end(), others.begin(), others.end());
    return cases;
  }
  static bool sweeps_widely();

  // Plays the script on the back end and on the reference, and compares each row.
  ::testing::AssertionResult matches_reference(const graph::Graph& graph, const Script& script,
                                               double tolerance) const;

  std::unique_ptr<Backend> backend;
};

class Linear : public Conformance {};
class Elementwise : public Conformance {};
class Attention : public Conformance {};
class Windows : public Conformance {};
class Recurrent : public Conformance {};
class Experts : public Conformance {};
class Invariance : public Conformance {};
class Hybrid : public Conformance {};
class Sampler : public Conformance {};
class Steps : public Conformance {};
class Images : public Conformance {};
class Canvas : public Conformance {};
class Attached : public Conformance {};
class QuantizedKv : public Conformance {};

::testing::AssertionResult is_close(const Transcript& found, const Transcript& expected, double tolerance);

// Every row of `found` is in `expected`, with the same token and the same bytes of logits and features.
::testing::AssertionResult is_identical(const Transcript& found, const Transcript& expected);

inline std::string variant_name(const ::testing::TestParamInfo<Variant>& info) {
  return info.param.name;
}

}  // namespace scoria::testing

// Use inside namespace scoria::testing. `variants` is a container of Variant.
#define SCORIA_INSTANTIATE_CONFORMANCE(prefix, variants)                                      \
  INSTANTIATE_TEST_SUITE_P(prefix, Linear, ::testing::ValuesIn(variants), variant_name);      \
  INSTANTIATE_TEST_SUITE_P(prefix, Attention, ::testing::ValuesIn(variants), variant_name);   \
  INSTANTIATE_TEST_SUITE_P(prefix, Elementwise, ::testing::ValuesIn(variants), variant_name); \
  INSTANTIATE_TEST_SUITE_P(prefix, Windows, ::testing::ValuesIn(variants), variant_name);     \
  INSTANTIATE_TEST_SUITE_P(prefix, Recurrent, ::testing::ValuesIn(variants), variant_name);   \
  INSTANTIATE_TEST_SUITE_P(prefix, Experts, ::testing::ValuesIn(variants), variant_name);     \
  INSTANTIATE_TEST_SUITE_P(prefix, Hybrid, ::testing::ValuesIn(variants), variant_name);      \
  INSTANTIATE_TEST_SUITE_P(prefix, Invariance, ::testing::ValuesIn(variants), variant_name);  \
  INSTANTIATE_TEST_SUITE_P(prefix, Sampler, ::testing::ValuesIn(variants), variant_name);     \
  INSTANTIATE_TEST_SUITE_P(prefix, Images, ::testing::ValuesIn(variants), variant_name);      \
  INSTANTIATE_TEST_SUITE_P(prefix, Canvas, ::testing::ValuesIn(variants), variant_name);      \
  INSTANTIATE_TEST_SUITE_P(prefix, Attached, ::testing::ValuesIn(variants), variant_name);    \
  INSTANTIATE_TEST_SUITE_P(prefix, QuantizedKv, ::testing::ValuesIn(variants), variant_name); \
  INSTANTIATE_TEST_SUITE_P(prefix, Steps, ::testing::ValuesIn(variants), variant_name)
