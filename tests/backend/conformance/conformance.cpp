#include "backend/conformance/conformance.h"

#include <cmath>
#include <cstring>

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
    const std::vector<float>& logits = expected.at(id).logits;
    if (row.logits.size() != logits.size()) return failure_at(id) << row.logits.size() << " logits";
    const double error = normalised_error(row.logits, logits);
    if (!(error <= tolerance)) return failure_at(id) << "error " << error << " exceeds " << tolerance;
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult is_identical(const Transcript& found, const Transcript& expected) {
  if (found.empty()) return ::testing::AssertionFailure() << "no rows";
  for (const auto& [id, row] : found) {
    const RowResult& other = expected.at(id);
    if (row.token == kNotFinite) return failure_at(id) << "not finite";
    if (row.logits.size() != other.logits.size()) return failure_at(id) << row.logits.size() << " logits";
    if (std::memcmp(row.logits.data(), other.logits.data(), row.logits.size() * sizeof(float)) != 0) {
      return failure_at(id) << "logits differ by " << normalised_error(row.logits, other.logits);
    }
    if (row.token != other.token) return failure_at(id) << "token " << row.token << ", not " << other.token;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace scoria::testing
