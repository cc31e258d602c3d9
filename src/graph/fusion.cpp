#include "graph/fusion.h"

#include <algorithm>
#include <unordered_map>

#include "base/integers.h"
#include "checkpoint/matrix_views.h"

namespace scoria::graph {
namespace {

// Matrices that share an input, as one taller matrix. Rows of zeros align each part.
class JoinedMatrix final : public Matrix {
 public:
  static std::shared_ptr<const JoinedMatrix> of(const std::vector<MatrixPtr>& parts) {
    std::vector<MatrixPtr> padded;
    std::unordered_map<const Matrix*, int> starts;
    int rows = 0;
    for (const MatrixPtr& part : parts) {
      if (const int padding = round_up(rows, kColumnAlignment) - rows; padding > 0) {
        padded.push_back(zero_rows(*part, padding));
        rows += padding;
      }
      starts[part.get()] = rows;
      padded.push_back(part);
      rows += static_cast<int>(part->rows);
    }
    return std::make_shared<const JoinedMatrix>(stack_rows(std::move(padded)), std::move(starts));
  }

  JoinedMatrix(MatrixPtr stack, std::unordered_map<const Matrix*, int> starts)
      : Matrix(stack->name, stack->rows, stack->columns, stack->format),
        first_rows(std::move(starts)),
        stack_(std::move(stack)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override { stack_->read(first, count, out); }

  const std::unordered_map<const Matrix*, int> first_rows;  // by part

 private:
  MatrixPtr stack_;
};

// The matrices that the parent of an attached graph holds, each with the one that it is joined into, or null.
using Inherited = std::unordered_map<const Matrix*, std::shared_ptr<const JoinedMatrix>>;

Inherited inherited_from(const Graph& parent) {
  Inherited inherited;
  for (const MatrixPtr& matrix : matrices_of(parent)) {
    inherited[matrix.get()] = nullptr;
    if (const auto joined = std::dynamic_pointer_cast<const JoinedMatrix>(matrix)) {
      for (const auto& [part, first_row] : joined->first_rows) inherited.try_emplace(part, joined);
    }
  }
  return inherited;
}

// A graph being rewritten, with an index of who writes and reads each value.
class Rewrite {
 public:
  Rewrite(Graph& rewritten, const Inherited& inherited)
      : graph(rewritten),
        inherited_(inherited),
        writer_(graph.values.size()),
        readers_(graph.values.size()),
        sliced_(graph.values.size()),
        removed_(graph.values.size()) {
    for (Operation& operation : graph.operations) {
      writer_[index(output_of(operation))] = &operation;
      for (const Value input : inputs_of(operation)) readers_[index(input)].push_back(&operation);
    }
    for (const ValueInfo& value : graph.values) {
      if (value.parent) sliced_[index(*value.parent)] = true;
    }
    readers_[index(graph.logits)].push_back(nullptr);  // the sampler
    for (const Value feature : graph.features) readers_[index(feature)].push_back(nullptr);
  }

  const std::vector<Operation*>& readers(Value value) const { return readers_[index(value)]; }

  // Such a value must stay as it is: `readers` does not list those of its slices.
  bool has_slices(Value value) const { return sliced_[index(value)]; }

  // The Op that writes `value`, if nothing but one operation reads it.
  template <typename Op>
  Op* private_writer(Value value) const {
    return readers(value).size() == 1 && !has_slices(value) ? std::get_if<Op>(writer_[index(value)])
                                                            : nullptr;
  }

  bool is_inherited(const MatrixPtr& matrix) const { return inherited_.contains(matrix.get()); }

  // Null unless the parent holds the matrix as a part of another. A product with it must then stay bare.
  std::shared_ptr<const JoinedMatrix> inherited_join(const MatrixPtr& matrix) const {
    return is_inherited(matrix) ? inherited_.at(matrix.get()) : nullptr;
  }

  void remove_writer(Value value) { removed_[index(value)] = true; }

  void finish() {
    std::erase_if(graph.operations, [&](const Operation& operation) {
      const size_t output = index(output_of(operation));
      return output < removed_.size() && removed_[output];
    });
  }

  Graph& graph;

 private:
  static size_t index(Value value) { return static_cast<size_t>(value); }

  const Inherited& inherited_;
  std::vector<Operation*> writer_;
  std::vector<std::vector<Operation*>> readers_;
  std::vector<bool> sliced_;
  std::vector<bool> removed_;
};

template <typename Op>
bool is_bare(const Op* op) {
  return op != nullptr && !op->gate && !op->residual;
}

void fold_rotation(Rewrite& rewrite, Operation& operation) {
  auto* attention = std::get_if<Attention>(&operation);
  if (attention == nullptr) return;
  const Rope* query = rewrite.private_writer<Rope>(attention->query);
  const Rope* key = attention->key ? rewrite.private_writer<Rope>(*attention->key) : query;
  const int head_size = rewrite.graph.states[attention->state].head_size;
  if (query == nullptr || key == nullptr || query->head_size != head_size || key->head_size != head_size ||
      !same_rotation(query->rotation, key->rotation)) {
    return;
  }
  attention->rotation = query->rotation;
  attention->query = query->input;
  if (attention->key) attention->key = key->input;
  rewrite.remove_writer(query->output);
  rewrite.remove_writer(key->output);
}

void fold_head_norms(Rewrite& rewrite, Operation& operation) {
  auto* attention = std::get_if<Attention>(&operation);
  if (attention == nullptr) return;
  const auto fold = [&](Value& operand, std::optional<Norm>& slot) {
    const RmsNorm* norm = rewrite.private_writer<RmsNorm>(operand);
    if (norm == nullptr || norm->norm.weight->size() != rewrite.graph.states[attention->state].head_size)
      return;
    slot = norm->norm;
    operand = norm->input;
    rewrite.remove_writer(norm->output);
  };
  fold(attention->query, attention->query_norm);
  if (!attention->key) return;
  fold(*attention->key, attention->key_norm);
  fold(*attention->value, attention->value_norm);
}

void fold_gate_into_norm(Rewrite& rewrite, Operation& operation) {
  const auto* gated = std::get_if<GatedActivation>(&operation);
  if (gated == nullptr || rewrite.graph[gated->gate].width != rewrite.graph[gated->input].width) return;
  const RmsNorm* norm = rewrite.private_writer<RmsNorm>(gated->input);
  if (!is_bare(norm)) return;
  RmsNorm fused = *norm;
  fused.gate = {.value = gated->gate, .activation = gated->activation};
  fused.output = gated->output;
  rewrite.remove_writer(norm->output);
  operation = std::move(fused);
}

void fold_gate(Rewrite& rewrite, Operation& operation) {
  const auto* gated = std::get_if<GatedActivation>(&operation);
  if (gated == nullptr) return;
  const Linear* gate = rewrite.private_writer<Linear>(gated->gate);
  const Linear* up = rewrite.private_writer<Linear>(gated->input);
  if (!is_bare(gate) || !is_bare(up) || gate->bias || gate->input != up->input ||
      gate->weight->format != up->weight->format || gate->weight->rows != up->weight->rows ||
      rewrite.inherited_join(gate->weight) || rewrite.inherited_join(up->weight)) {
    return;
  }
  Linear fused = *up;
  fused.gate = {.weight = gate->weight, .activation = gated->activation};
  fused.output = gated->output;
  rewrite.remove_writer(gate->output);
  rewrite.remove_writer(up->output);
  operation = std::move(fused);
}

template <typename Op>
void fold_residual(Rewrite& rewrite, Operation& operation) {
  constexpr bool kScales = std::is_same_v<Op, RmsNorm>;
  const auto* add = std::get_if<Add>(&operation);
  if (add == nullptr || (add->scale != 1 && !kScales)) return;
  for (const auto& [term, residual] : {std::pair(add->right, add->left), std::pair(add->left, add->right)}) {
    const Op* writer = rewrite.private_writer<Op>(term);
    if (writer == nullptr || writer->residual) continue;
    if constexpr (std::is_same_v<Op, Linear>) {
      if (rewrite.inherited_join(writer->weight)) continue;
    }
    Op fused = *writer;
    fused.residual = residual;
    fused.output = add->output;
    if constexpr (kScales) fused.scale = add->scale;
    rewrite.remove_writer(term);
    operation = std::move(fused);
    return;
  }
}

// The bare products that can become one with `first`, which comes first. Each has a matrix of its own.
std::vector<const Linear*> siblings_of(const Rewrite& rewrite, const Linear* first) {
  const auto is_free = [&](const Linear* op) { return is_bare(op) && !rewrite.graph[op->output].parent; };
  if (!is_free(first)) return {};
  const auto inherited = rewrite.inherited_join(first->weight);
  const auto is_joinable = [&](const Linear* op) {
    if (inherited) return rewrite.inherited_join(op->weight) == inherited;
    return op->weight->format == first->weight->format && !rewrite.has_slices(op->output) &&
           !rewrite.is_inherited(op->weight);
  };
  if (!is_joinable(first)) return {};
  std::vector<const Linear*> siblings{first};
  for (const Operation* reader : rewrite.readers(first->input)) {
    const auto* op = std::get_if<Linear>(reader);
    if (is_free(op) && op > first && is_joinable(op) &&
        std::ranges::find(siblings, op->weight, &Linear::weight) == siblings.end()) {
      siblings.push_back(op);
    }
  }
  return siblings;
}

// Joins the bare products that read this one's input, in its format, into one taller product. A product with
// a part of the parent's matrix becomes one with all of it.
void join_siblings(Rewrite& rewrite, Operation& operation) {
  auto* first = std::get_if<Linear>(&operation);
  const std::vector<const Linear*> siblings = siblings_of(rewrite, first);
  if (siblings.empty()) return;
  std::shared_ptr<const JoinedMatrix> weight = rewrite.inherited_join(first->weight);
  if (!weight) {
    if (siblings.size() < 2) return;
    std::vector<MatrixPtr> parts(siblings.size());
    std::ranges::transform(siblings, parts.begin(), &Linear::weight);
    weight = JoinedMatrix::of(parts);
  }

  std::vector<ValueInfo>& values = rewrite.graph.values;
  const auto joined = static_cast<Value>(values.size());
  std::vector<float> bias;
  for (const Linear* sibling : siblings) {
    const int column = weight->first_rows.at(sibling->weight.get());
    for (size_t i = 0; i < values.size(); ++i) {
      if (rewrite.graph.owner(static_cast<Value>(i)) != sibling->output) continue;
      values[i].parent = joined;
      values[i].column += column;
    }
    if (sibling->bias) {
      bias.resize(weight->rows);
      std::ranges::copy(*sibling->bias, bias.begin() + column);
    }
    rewrite.remove_writer(sibling->output);
  }
  values.push_back({.width = static_cast<int>(weight->rows), .rows = rewrite.graph[first->output].rows});
  first->weight = std::move(weight);
  first->output = joined;
  if (!bias.empty()) first->bias = std::make_shared<const std::vector<float>>(std::move(bias));
}

// action(the Linear or Experts that `operation` holds), or false if it holds neither.
template <typename Action>
bool with_product(Operation* operation, const Action& action) {
  if (auto* linear = std::get_if<Linear>(operation)) return action(*linear);
  if (auto* experts = std::get_if<Experts>(operation)) return action(*experts);
  return false;
}

void fold_input_norm(Rewrite& rewrite, Operation& operation) {
  const auto* norm = std::get_if<RmsNorm>(&operation);
  if (!is_bare(norm) || norm->norm.weight->size() != rewrite.graph[norm->input].width) return;
  const auto only_multiplies = [&](Operation* reader) {
    return with_product(reader,
                        [&](const auto& op) { return !op.input_norm && op.residual != norm->output; });
  };
  if (rewrite.has_slices(norm->output) ||
      !std::ranges::all_of(rewrite.readers(norm->output), only_multiplies))
    return;
  for (Operation* reader : rewrite.readers(norm->output)) {
    with_product(reader, [&](auto& op) {
      op.input = norm->input;
      op.input_norm = norm->norm;
      return true;
    });
  }
  rewrite.remove_writer(norm->output);
}

}  // namespace

bool same_rotation(const Rotation& left, const Rotation& right) {
  return *left.frequencies == *right.frequencies &&
         (left.axes && right.axes ? *left.axes == *right.axes : left.axes == right.axes);
}

Graph fuse(Graph graph) {
  return fuse(std::move(graph), Graph{});
}

Graph fuse(Graph graph, const Graph& parent) {
  const Inherited inherited = inherited_from(parent);
  for (const auto rule :
       {fold_rotation, fold_head_norms, fold_gate, fold_gate_into_norm, fold_residual<Linear>,
        fold_residual<Experts>, fold_residual<RmsNorm>, join_siblings, fold_input_norm}) {
    Rewrite rewrite(graph, inherited);
    for (Operation& operation : graph.operations) rule(rewrite, operation);
    rewrite.finish();
  }
  return graph;
}

}  // namespace scoria::graph
