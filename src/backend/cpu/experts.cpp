#include "backend/cpu/experts.h"

#include <array>
#include <bitset>
#include <cmath>

namespace scoria::cpu {
namespace {

// The best experts so far, in order. They are offered by rising index, so the lowest wins among equals.
class Shortlist {
 public:
  explicit Shortlist(int size) : size_(size) {}

  void offer(int expert, double merit) {
    if (std::isnan(merit)) merit = -INFINITY;
    if (count_ == size_ && merit <= entries_[count_ - 1].merit) return;
    int place = count_ < size_ ? count_++ : count_ - 1;
    for (; place > 0 && entries_[place - 1].merit < merit; --place) entries_[place] = entries_[place - 1];
    entries_[place] = {expert, merit};
  }

  int operator[](int place) const { return entries_[place].expert; }

 private:
  struct Entry {
    int expert;
    double merit;
  };

  int size_;
  int count_ = 0;
  std::array<Entry, graph::kMaxChosenExperts> entries_{};
};

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

}  // namespace

void route(std::span<const float> scores, const graph::Routing& routing, float* out) {
  Shortlist best(routing.chosen);
  for (int e = 0; e < scores.size(); ++e) {
    best.offer(e, routing.choice_biases ? sigmoid(scores[e]) + (*routing.choice_biases)[e] : scores[e]);
  }
  const bool is_softmax = routing.score == graph::Routing::Score::softmax;
  const float largest = scores[best[0]];
  double mass = 0;
  if (is_softmax) {
    for (const float score : scores) mass += std::exp(score - largest);
  }
  std::array<double, graph::kMaxChosenExperts> weights{};
  double total = routing.epsilon;
  for (int i = 0; i < routing.chosen; ++i) {
    const float score = scores[best[i]];
    total += weights[i] = is_softmax ? std::exp(score - largest) / mass : sigmoid(score);
  }
  for (int i = 0; i < routing.chosen; ++i) {
    const double factor = routing.expert_factors ? (*routing.expert_factors)[best[i]] : 1;
    out[i] = static_cast<float>(best[i]);
    out[routing.chosen + i] = static_cast<float>(weights[i] / (routing.normalize ? total : 1) * factor);
  }
}

Experts::Experts(const graph::Experts& op, const graph::Graph& graph, const Kernels& kernels, int max_rows)
    : row_kernels_(kernels.rows),
      up_(*op.up.weight,
          {.input_norm = op.input_norm,
           .bias = op.up.bias,
           .gate_bias = op.gate.bias,
           .activation = op.activation},
          kernels),
      down_(*op.down.weight, {.bias = op.down.bias}, kernels),
      count_(op.count),
      chosen_(graph[op.routes].width / 2),
      hidden_width_(op.hidden_width()),
      width_(graph[op.output].width),
      expert_bytes_((2 * op.up.weight->stored_bytes() + op.down.weight->stored_bytes()) / count_) {
  const int visits = max_rows * chosen_;
  const int visited = std::min(count_, visits);  // experts, each of which may leave a tile unfilled
  batches_at_ = shared_.add(sizeof(Batch) * (visited + visits / Projection::kTaskRows));
  visits_at_ = shared_.add(sizeof(Visit) * visits);
  inputs_at_ = shared_.add(std::max<int64_t>(up_.input_bytes(visits + visited * (up_.tile_rows() - 1)),
                                             sizeof(float) * visits * width_));
  hidden_at_ = shared_.add(down_.input_bytes(visits + visited * (down_.tile_rows() - 1)));

  local_.add(std::max(up_.thread_bytes(), down_.thread_bytes()));
  task_hidden_at_ = local_.add(sizeof(float) * Projection::kTaskSums);
}

int64_t Experts::bytes_read(const Operands& operands, int rows) const {
  std::bitset<graph::kMaxExperts> visited;
  for (int visit = 0; visit < rows * chosen_; ++visit) visited.set(expert_of(operands, visit));
  return static_cast<int64_t>(visited.count()) * expert_bytes_;
}

void Experts::run(const Operands& operands, int rows, const Workspace& workspace) const {
  const Schedule schedule = sort_visits(operands, rows, workspace);
  gather(operands, rows, schedule, workspace);
  project_up(operands, schedule, workspace);
  project_down(operands, schedule, workspace);
  combine(operands, rows, schedule, workspace);
}

Experts::Schedule Experts::sort_visits(const Operands& operands, int rows, const Workspace& workspace) const {
  auto* batches = reinterpret_cast<Batch*>(workspace.shared + batches_at_);
  auto* visits = reinterpret_cast<Visit*>(workspace.shared + visits_at_);
  std::array<int, graph::kMaxExperts> counts{};
  for (int visit = 0; visit < rows * chosen_; ++visit) ++counts[expert_of(operands, visit)];

  std::array<Visit, graph::kMaxExperts> next_of;
  size_t batch_count = 0;
  Batch next{};
  for (next.expert = 0; next.expert < count_; ++next.expert) {
    next_of[next.expert] = {next.input_row, next.result_row};
    for (int left = counts[next.expert]; left > 0; left -= next.visits) {
      next.visits = std::min(left, Projection::kTaskRows);
      batches[batch_count++] = next;
      next.input_row += round_up(next.visits, up_.tile_rows());
      next.hidden_row += round_up(next.visits, down_.tile_rows());
      next.result_row += next.visits;
    }
  }
  for (int visit = 0; visit < rows * chosen_; ++visit) {
    Visit& place = next_of[expert_of(operands, visit)];
    visits[visit] = {place.input_row++, place.result_row++};
  }
  return {{batches, batch_count}, visits};
}

void Experts::gather(const Operands& operands, int rows, const Schedule& schedule,
                     const Workspace& workspace) const {
  workspace.for_each_row(rows, 2 * up_.tile_rows(), [&](int row, int thread) {
    const auto input_of = [&](int choice) {
      return workspace.shared + inputs_at_ +
             up_.input_offset(schedule.visits[row * chosen_ + choice].input_row);
    };
    up_.prepare(operands.input.row(row), input_of(0), workspace, thread);
    for (int choice = 1; choice < chosen_; ++choice) up_.copy_prepared(input_of(0), input_of(choice));
  });
}

template <typename Body>
void Experts::for_each_task(const Projection& projection, int panels, int unit, const Schedule& schedule,
                            const Workspace& workspace, const Body& body) {
  const int most_visits = std::ranges::max(schedule.batches, {}, &Batch::visits).visits;
  const int64_t all_panels = panels * std::ssize(schedule.batches);
  const int longest =
      std::max(projection.task_panels(most_visits, all_panels, workspace.pool.size()) / unit, 1) * unit;
  const int tasks = ceil_div(panels, longest);
  const int task_panels = round_up(ceil_div(panels, tasks), unit);
  workspace.pool.for_each(tasks * std::ssize(schedule.batches), [&](int64_t index, int thread) {
    const auto first = static_cast<int>(index % tasks * task_panels);
    body(schedule.batches[index / tasks], first, std::min(task_panels, panels - first), thread);
  });
}

// A task covers whole parts of the next projection's columns, so it can round them without a barrier.
void Experts::project_up(const Operands& operands, const Schedule& schedule,
                         const Workspace& workspace) const {
  const int expert_panels = hidden_width_ / kLanes;
  const int part_panels = ceil_div(operands.down.weight.part_columns(), kLanes);
  const auto run_task = [&](const Batch& batch, int first, int panels, int thread) {
    const Activations hidden{workspace.local<float>(thread, task_hidden_at_), panels * kLanes};
    up_.run(operands.up,
            {.first_panel = int64_t{batch.expert} * expert_panels + first,
             .panels = panels,
             .inputs = workspace.shared + inputs_at_ + up_.input_offset(batch.input_row),
             .rows = batch.visits,
             .output = hidden},
            workspace, thread);
    for (int i = 0; i < batch.visits; ++i) {
      down_.prepare_part(hidden.row(i), first * kLanes, panels * kLanes,
                         workspace.shared + hidden_at_ + down_.input_offset(batch.hidden_row + i));
    }
  };
  for_each_task(up_, expert_panels, part_panels, schedule, workspace, run_task);
}

void Experts::project_down(const Operands& operands, const Schedule& schedule,
                           const Workspace& workspace) const {
  const int expert_panels = width_ / kLanes;
  const auto run_task = [&](const Batch& batch, int first, int panels, int thread) {
    down_.run(operands.down,
              {.first_panel = int64_t{batch.expert} * expert_panels + first,
               .panels = panels,
               .inputs = workspace.shared + hidden_at_ + down_.input_offset(batch.hidden_row),
               .rows = batch.visits,
               .output = results(workspace).from(batch.result_row, first * kLanes)},
              workspace, thread);
  };
  for_each_task(down_, expert_panels, 1, schedule, workspace, run_task);
}

void Experts::combine(const Operands& operands, int rows, const Schedule& schedule,
                      const Workspace& workspace) const {
  workspace.for_each_row(rows, 4, [&](int row, int /*thread*/) {
    std::array<const float*, graph::kMaxChosenExperts> terms{};
    for (int i = 0; i < chosen_; ++i)
      terms[i] = results(workspace).row(schedule.visits[row * chosen_ + i].result_row);
    float* out = operands.output.row(row);
    row_kernels_.weighted_sum(std::span(terms).first(chosen_), operands.routes.row(row) + chosen_, width_,
                              out);
    if (operands.residual.data != nullptr) row_kernels_.add(out, operands.residual.row(row), 1, width_, out);
  });
}

}  // namespace scoria::cpu
