#include "backend/conformance/conformance.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "backend/reference/reference_backend.h"
#include "base/system.h"

namespace scoria::testing {
namespace {

double normalised_error(const std::vector<float>& found, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double difference = double{found[i]} - expected[i];
    error += difference * difference;
    size += double{expected[i]} * expected[i];
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

using Part = std::pair<const char*, std::vector<float> RowResult::*>;
constexpr Part kParts[] = {{"logits", &RowResult::logits}, {"features", &RowResult::features}};

::testing::AssertionResult failure_at(const RowId& row) {
  return ::testing::AssertionFailure()
         << "sequence " << row.sequence << ", position " << row.position << ": ";
}

}  // namespace

void Conformance::SetUp() {
  backend = open(2);
  if (!backend) GTEST_SKIP() << "this machine cannot run " << GetParam().name;
}

std::unique_ptr<Backend> Conformance::open(int threads) {
  return GetParam().open({.threads = threads, .poison_memory = true});
}

double Conformance::tolerance(const WeightFormat& format) {
  const Tolerances& tolerances = GetParam().tolerances;
  return format.encoding == Encoding::plain ? tolerances.float_weights : tolerances.quantized_weights;
}

bool Conformance::sweeps_widely() {
  return GetParam().compiles_quickly || environment_variable("SCORIA_TEST_LARGE");
}

::testing::AssertionResult Conformance::matches_reference(const graph::Graph& graph, const Script& script,
                                                          double tolerance) const {
  return is_close(play(*backend, graph, script), play(*reference::open_backend(), graph, script), tolerance);
}

::testing::AssertionResult is_close(const Transcript& found, const Transcript& expected, double tolerance) {
  if (found.empty() || found.size() != expected.size()) {
    return ::testing::AssertionFailure() << found.size() << " rows; expected " << expected.size();
  }
  for (const auto& [id, row] : found) {
    for (const auto& [name, part] : kParts) {
      const std::vector<float>& other = expected.at(id).*part;
      if ((row.*part).size() != other.size()) return failure_at(id) << (row.*part).size() << " " << name;
      const double error = normalised_error(row.*part, other);
      if (!(error <= tolerance))
        return failure_at(id) << "error " << error << " in " << name << " exceeds " << tolerance;
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult is_identical(const Transcript& found, const Transcript& expected) {
  if (found.empty()) return ::testing::AssertionFailure() << "no rows";
  for (const auto& [id, row] : found) {
    const RowResult& other = expected.at(id);
    if (row.token == kNotFinite) return failure_at(id) << "not finite";
    for (const auto& [name, part] : kParts) {
      const std::vector<float>& numbers = row.*part;
      if (numbers.size() != (other.*part).size()) return failure_at(id) << numbers.size() << " " << name;
      if (!std::ranges::all_of(numbers, [](float x) { return std::isfinite(x); }))
        return failure_at(id) << name << " are not finite";
      if (!numbers.empty() &&
          std::memcmp(numbers.data(), (other.*part).data(), numbers.size() * sizeof(float)) != 0) {
        return failure_at(id) << name << " differ by " << normalised_error(numbers, other.*part);
      }
    }
    if (row.token != other.token) return failure_at(id) << "token " << row.token << ", not " << other.token;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace scoria::testing
