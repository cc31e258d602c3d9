// Routing, and the products of the chosen experts.
#include <cmath>
#include <set>

#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"
#include "base/system.h"

namespace scoria::testing {
namespace {

using graph::Activation;
using graph::Routing;
using graph::Value;
using enum Routing::Score;

graph::Graph routes_of(const MatrixPtr& scores, const Routing& routing) {
  Layer layer;
  return layer.finish(layer.builder.route(layer.builder.embed(scores), routing));
}

// Columns `first` .. `first + count - 1` of each row.
Transcript columns_of(Transcript transcript, int first, int count) {
  for (auto& [id, row] : transcript) {
    row = {.token = 0, .logits = {row.logits.begin() + first, row.logits.begin() + first + count}};
  }
  return transcript;
}

struct Router {
  int count;
  Routing routing;
};

Router biased_sigmoid() {
  SeededWeights weights;
  return {11,
          {.chosen = 4,
           .score = sigmoid,
           .normalize = true,
           .epsilon = 0.3F,
           .choice_biases = weights.vector(11, -0.3F, 0.3F),
           .expert_factors = weights.vector(11, 0.5F, 2)}};
}

TEST_P(Experts, RoutesOfEachKind) {
  for (const auto& [count, routing] :
       sweep<Router>({{11, {.chosen = 4, .score = softmax, .normalize = false}},
                      {300,
                       {.chosen = 8,
                        .score = softmax,
                        .normalize = true,
                        .expert_factors = SeededWeights().vector(300, 0.5F, 2)}},
                      biased_sigmoid()},
                     {{1, {.chosen = 1, .score = softmax, .normalize = true}},
                      {5, {.chosen = 5, .score = sigmoid, .normalize = false}},
                      {33, {.chosen = 2, .score = softmax, .normalize = true, .epsilon = 0.1F}},
                      {graph::kMaxExperts,
                       {.chosen = graph::kMaxChosenExperts, .score = softmax, .normalize = false}}})) {
    SeededWeights weights;
    const auto scores = weights.ranks(Layer::kInputs, count, 8.0F / count);
    for (int e = 0; e < count; ++e) {
      scores->set(0, e, 1);                                   // all tied
      scores->set(1, e, std::round(weights.uniform(-1, 1)));  // many ties, with zeros of both signs
      scores->set(2, e, 200 + weights.uniform(0, 9));         // overflows a softmax that keeps the maximum in
    }
    const graph::Graph graph = routes_of(scores, routing);
    const Transcript found = play(*backend, graph, two_roles());
    const Transcript expected = play(*reference::open_backend(), graph, two_roles());
    const int chosen = routing.chosen;
    EXPECT_TRUE(is_identical(columns_of(found, 0, chosen), columns_of(expected, 0, chosen)))
        << "indices among " << count;
    EXPECT_TRUE(is_close(columns_of(found, chosen, chosen), columns_of(expected, chosen, chosen),
                         GetParam().tolerances.elementwise))
        << "weights among " << count;
  }
}

struct Mixture {
  WeightFormat up_format;
  WeightFormat down_format;
  int count;
  int chosen;
  int width;
  int hidden;
  Activation activation;
  bool biased = false;
  bool fused = false;  // with a norm before and a residual after
};

graph::Graph mixture_of(const Mixture& m, const MatrixPtr& scores) {
  Layer layer;
  const Value routes = layer.builder.route(layer.builder.embed(scores),
                                           {.chosen = m.chosen, .score = softmax, .normalize = true});
  const Value x = layer.input(m.width, m.activation == Activation::clamped_swiglu ? 4 : 1);
  const graph::ExpertStack gate = layer.weights.experts(m.count, m.hidden, m.width, m.up_format, m.biased);
  const graph::ExpertStack up = layer.weights.experts(m.count, m.hidden, m.width, m.up_format, m.biased);
  const graph::ExpertStack down = layer.weights.experts(m.count, m.width, m.hidden, m.down_format, m.biased);
  const Value mixed =
      layer.builder.experts(m.fused ? layer.norm(x) : x, routes, m.count, gate, up, down, m.activation);
  return layer.finish(m.fused ? layer.builder.add(layer.input(m.width, 0.3F), mixed) : mixed);
}

constexpr WeightFormat kAffine4By32 = WeightFormat::affine(4, 32, FloatType::bf16);
constexpr Mixture kMixedBits{kAffine8, kAffine4By32, 11, 4, 128, 96, Activation::silu, false, true};

// More rows than a tile for each expert, then one row, then a few.
Script ragged_rows(int prompt_length) {
  return {.sequences = make_sequences({prompt_length + 7}, Layer::kInputs),
          .steps = {{{0, Role::prompt, 0, prompt_length}},
                    {{0, Role::prompt, prompt_length, 1}},
                    {{0, Role::generated, prompt_length + 1, 1}},
                    {{0, Role::generated, prompt_length + 2, 5}}}};
}

TEST_P(Experts, FormatsBiasesActivationsNormsAndResiduals) {
  constexpr WeightFormat kMxfp4 = WeightFormat::mxfp4();
  std::vector<Mixture> others = {{kAffine4, kAffine8, 3, 1, 704, 320, Activation::silu, true, true},
                                 {kAffine4, kAffine4, 130, 16, 64, 64, Activation::gelu}};
  for (const WeightFormat& format : weight_formats())
    others.push_back({format, format, 3, 2, 128, 128, Activation::silu});
  for (const Mixture& m : sweep({kMixedBits,
                                 {kMxfp4, kMxfp4, 5, 2, 96, 160, Activation::clamped_swiglu, true},
                                 {kBf16, kBf16, 11, 4, 96, 32, Activation::gelu, true, true}},
                                others)) {
    const MatrixPtr scores = SeededWeights().ranks(Layer::kInputs, m.count, 4.0F / m.count);
    // Three products are rounded on the way.
    EXPECT_TRUE(matches_reference(mixture_of(m, scores), ragged_rows(70), 2 * tolerance(m.up_format)))
        << to_string(m.up_format) << ", " << m.count << " experts";
  }
}

TEST_P(Experts, OneExpertGetsEveryRowAndOthersNone) {
  const auto scores = SeededWeights().ranks(Layer::kInputs, kMixedBits.count, 0.25F);
  for (int token = 0; token < Layer::kInputs; ++token) {
    scores->set(token, 7, 2);
    for (const int unused : {0, 3, 10}) scores->set(token, unused, -9);
  }
  const graph::Graph graph = mixture_of(kMixedBits, scores);
  for (const int rows : sweep<int>({70}, {600})) {
    EXPECT_TRUE(matches_reference(graph, ragged_rows(rows), 2 * tolerance(kAffine8))) << rows;
    Script in_threes = ragged_rows(rows);
    in_threes.steps = side_by_side({cut(0, Role::prompt, 0, rows, 3)});
    EXPECT_TRUE(is_identical(play(*backend, graph, in_threes), play(*backend, graph, ragged_rows(rows))))
        << rows;
  }
}

TEST_P(Experts, ScoresThatAreNotFinite) {
  constexpr int kCount = kMixedBits.count;
  const auto scores = SeededWeights().ranks(Layer::kInputs, kCount, 0.25F);
  const Transcript healthy = play(*backend, mixture_of(kMixedBits, scores), two_roles());
  for (int e = 0; e < kCount; ++e) {
    scores->set(0, e, NAN);
    scores->set(2, e, -INFINITY);
  }
  scores->set(1, 4, NAN);
  scores->set(3, 9, INFINITY);

  for (const Routing& routing :
       {Routing{.chosen = 4, .score = softmax, .normalize = false}, biased_sigmoid().routing}) {
    for (const auto& [id, row] : play(*backend, routes_of(scores, routing), two_roles())) {
      const std::set<float> chosen(row.logits.begin(), row.logits.begin() + routing.chosen);
      EXPECT_TRUE(chosen.size() == routing.chosen && *chosen.begin() >= 0 && *chosen.rbegin() < kCount)
          << id.position;
      EXPECT_TRUE(id.position % Layer::kInputs > 0 || row.token == kNotFinite) << id.position;
    }
  }
  Transcript bystanders;
  for (const auto& [id, row] : play(*backend, mixture_of(kMixedBits, scores), two_roles())) {
    if (id.position % Layer::kInputs < 4) {
      EXPECT_EQ(row.token, kNotFinite) << id.position;
    } else {
      bystanders[id] = row;
    }
  }
  EXPECT_TRUE(is_identical(bystanders, healthy));
}

TEST_P(Experts, StacksPastTwoToTheThirtyFirstElements) {
  if (!environment_variable("SCORIA_TEST_LARGE")) GTEST_SKIP() << "set SCORIA_TEST_LARGE; it takes 2 GB";
  constexpr int kCount = 1000;
  constexpr int kWidth = 2048;
  constexpr int kHidden = 1152;
  static_assert(int64_t{kCount - 2} * kWidth * kHidden > int64_t{1} << 31);
  constexpr WeightFormat kFormat = WeightFormat::affine(2, 128, FloatType::bf16);
  Layer layer;
  const auto stack = [&](int rows, int columns) {
    constexpr int kPeriod = 251;  // a prime, so that an offset that wraps finds another row
    return graph::ExpertStack{
        std::make_shared<RepeatedMatrix>(layer.weights.matrix(kPeriod, columns, kFormat), kCount * rows)};
  };
  const auto scores = layer.weights.ranks(Layer::kInputs, kCount, 1e-3F);
  for (int token = 0; token < Layer::kInputs; ++token) scores->set(token, kCount - 1 - token % 2, 1);
  const Value routes =
      layer.builder.route(layer.builder.embed(scores), {.chosen = 2, .score = softmax, .normalize = true});
  const Value x = layer.input(kWidth);
  const graph::ExpertStack gate = stack(kHidden, kWidth);
  const graph::ExpertStack up = stack(kHidden, kWidth);
  const Value mixed =
      layer.builder.experts(x, routes, kCount, gate, up, stack(kWidth, kHidden), Activation::silu);
  EXPECT_TRUE(matches_reference(layer.finish(mixed), ragged_rows(3), 2 * tolerance(kFormat)));
}

}  // namespace
}  // namespace scoria::testing
