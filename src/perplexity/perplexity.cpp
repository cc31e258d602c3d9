#include "perplexity/perplexity.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "engine/validation.h"
#include "perplexity/scored_model.h"

namespace scoria::perplexity {
namespace {

constexpr int kUsualSequenceLength = 512;

struct RowScores {
  double loss = 0;
  double baseline_loss = 0;
  double divergence = 0;
  bool has_same_top = false;
};

// Summed in double precision, since a divergence may be a millionth of the terms that it is made from.
double log_sum_exp(std::span<const float> logits, float largest) {
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return largest + std::log(total);
}

// `baseline` may be empty. Otherwise the two may differ in the padding after the tokenizer's last token.
RowScores score_row(std::span<const float> logits, std::span<const float> baseline, Token next) {
  const auto top = std::ranges::max_element(logits);
  const double normalizer = log_sum_exp(logits, *top);
  RowScores row{.loss = normalizer - logits[next]};
  if (baseline.empty()) return row;

  const auto baseline_top = std::ranges::max_element(baseline);
  double total = 0;
  double weighted_difference = 0;
  for (size_t token = 0; token < baseline.size(); ++token) {
    const double weight = std::exp(baseline[token] - *baseline_top);
    total += weight;
    if (token < logits.size()) weighted_difference += weight * (double{baseline[token]} - logits[token]);
  }
  const double baseline_normalizer = *baseline_top + std::log(total);
  row.baseline_loss = baseline_normalizer - baseline[next];
  row.divergence = std::max(weighted_difference / total + (normalizer - baseline_normalizer), 0.0);
  row.has_same_top = top - logits.begin() == baseline_top - baseline.begin();
  return row;
}

void require_same_tokens(const Tokenizer& model, const Tokenizer& baseline) {
  for (int32_t id = 0; id < std::max(model.size(), baseline.size()); ++id) {
    if (model.token_text(id) == baseline.token_text(id)) continue;
    fail(ErrorKind::invalid_argument,
         "token {} is {} to the model and {} to the baseline; expected a baseline with the same tokenizer",
         id, printable(model.token_text(id)), printable(baseline.token_text(id)));
  }
}

class Measurement {
 public:
  explicit Measurement(const Options& options)
      : model_(options.model), pool_(options.model.threads > 0 ? options.model.threads : usable_cores()) {
    if (options.baseline) {
      baseline_.emplace(*options.baseline);
      require_same_tokens(model_.codec().tokenizer(), baseline_->codec().tokenizer());
    }
    const int longest = std::min(model_.context_length(), (baseline_ ? *baseline_ : model_).context_length());
    scores_.sequence_length = options.sequence_length.value_or(std::min(kUsualSequenceLength, longest));
  }

  const engine::TextCodec& codec() const { return model_.codec(); }
  const Scores& scores() const { return scores_; }

  void compile(const std::function<void(const DeviceInfo&)>& on_device) {
    for (ScoredModel* model : {&model_, baseline_ ? &*baseline_ : nullptr}) {
      if (model == nullptr) continue;
      const DeviceInfo device = model->compile(scores_.sequence_length);
      if (on_device) on_device(device);
    }
  }

  void add_sequence(std::span<const Token> tokens) {
    engine::validate_tokens(
        tokens, std::min(model_.vocabulary(), (baseline_ ? *baseline_ : model_).vocabulary()), "the text");
    const int predicted = static_cast<int>(tokens.size()) - 1;
    for (int start = 0; start < predicted; start += ScoredModel::kStepRows) {
      const int count = std::min(ScoredModel::kStepRows, predicted - start);
      const std::span<const Output> outputs = model_.step(start, tokens.subspan(start, count));
      const std::span<const Output> expected =
          baseline_ ? baseline_->step(start, tokens.subspan(start, count)) : std::span<const Output>();
      std::array<RowScores, ScoredModel::kStepRows> rows;
      pool_.for_each(count, [&](int64_t row, int /*thread*/) {
        rows[row] =
            score_row(outputs[row].logits, baseline_ ? expected[row].logits : std::span<const float>(),
                      tokens[start + row + 1]);
      });
      for (int row = 0; row < count; ++row) add(rows[row]);
    }
    ++scores_.sequences;
  }

 private:
  void add(const RowScores& row) {
    scores_.loss.add(row.loss);
    if (!baseline_) return;
    scores_.baseline_loss.add(row.baseline_loss);
    scores_.divergence.add(row.divergence);
    scores_.largest_divergence = std::max(scores_.largest_divergence, row.divergence);
    scores_.same_top_tokens += row.has_same_top ? 1 : 0;
  }

  ScoredModel model_;
  std::optional<ScoredModel> baseline_;
  ThreadPool pool_;
  Scores scores_;
};

}  // namespace

void Mean::add(double value) {
  const double distance = value - mean_;
  mean_ += distance / static_cast<double>(++count_);
  squares_ += distance * (value - mean_);
}

double Mean::standard_error() const {
  const auto count = static_cast<double>(count_);
  return count_ < 2 ? 0 : std::sqrt(squares_ / (count - 1) / count);
}

Scores measure(const Options& options, ByteSource text) {
  Measurement measurement(options);
  const Scores& scores = measurement.scores();
  TokenReader reader(measurement.codec().tokenizer(), std::move(text));
  const std::vector<Token> opening = measurement.codec().encode(TextPrompt{});  // BOS, if the model uses it
  std::vector<Token> tokens;
  const auto read_sequence = [&] {
    tokens = opening;
    reader.fill(tokens, scores.sequence_length);
    return tokens.size() > 1;
  };

  if (!read_sequence()) {
    fail(ErrorKind::invalid_argument, "the text has no token to predict; expected at least two tokens");
  }
  measurement.compile(options.on_device);
  do {
    measurement.add_sequence(tokens);
    if (options.on_sequence) options.on_sequence(scores);
  } while (scores.sequences != options.max_sequences && read_sequence());
  return scores;
}

}  // namespace scoria::perplexity
