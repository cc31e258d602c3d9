#include "backend/conformance/playback.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "base/random.h"

namespace scoria::testing {
namespace {

int outputs_of(const Piece& piece) {
  return piece.outputs == Piece::kEveryRow ? piece.count : piece.outputs;
}

void give_window_pages(Script& script) {
  std::vector<int32_t> released;
  std::vector<int> first_held(script.sequences.size());
  int32_t next_page = 0;
  for (Sequence& sequence : script.sequences) sequence.window_pages.clear();
  for (const std::vector<Piece>& step : script.steps) {
    for (const Piece& piece : step) {
      for (int& i = first_held[piece.sequence]; i < first_window_page(piece.start, script.window); ++i) {
        released.push_back(script.sequences[piece.sequence].window_pages.at(i));
      }
    }
    for (const Piece& piece : step) {
      std::vector<int32_t>& pages = script.sequences[piece.sequence].window_pages;
      while (pages.size() < ceil_div(piece.start + piece.count, kPageTokens)) {
        if (released.empty()) released.push_back(next_page++);
        pages.push_back(released.back());
        released.pop_back();
      }
    }
  }
}

std::vector<int32_t> held_window_pages(const Script& script, const Piece& piece) {
  if (script.window == 0) return {};
  std::vector<int32_t> pages = script.sequences[piece.sequence].window_pages;
  pages.resize(ceil_div(piece.start + piece.count, kPageTokens));
  std::fill_n(pages.begin(), first_window_page(piece.start, script.window), kNoPage);
  return pages;
}

// The piece's part of something that has `width` items for each position, or none at all.
template <typename T>
std::span<const T> part_of(const std::vector<T>& items, const Piece& piece, int width) {
  if (items.empty()) return {};
  return std::span(items).subspan(piece.start * width, piece.count * width);
}

}  // namespace

std::vector<Sequence> make_sequences(const std::vector<int>& lengths, int vocabulary) {
  std::vector<Sequence> sequences;
  int32_t next_page = 0;
  for (const int length : lengths) {
    Sequence sequence{.slot = static_cast<int>(sequences.size())};
    for (int i = 0; i < length; ++i) sequence.tokens.push_back(keyed_random(sequence.slot, i) % vocabulary);
    for (int i = 0; i < ceil_div(length, kPageTokens); ++i) sequence.pages.push_back(next_page++);
    sequences.push_back(std::move(sequence));
  }
  return sequences;
}

std::vector<Piece> cut(int sequence, Role role, int begin, int end, int size) {
  std::vector<Piece> pieces;
  for (int start = begin; start < end; start += size) {
    pieces.push_back({sequence, role, start, std::min(size, end - start)});
  }
  return pieces;
}

std::vector<Piece> prompt_then_generate(int sequence, int prompt_length, int length, int prompt_size,
                                        int generated_size) {
  std::vector<Piece> pieces = cut(sequence, Role::prompt, 0, prompt_length, prompt_size);
  for (const Piece& piece : cut(sequence, Role::generated, prompt_length, length, generated_size)) {
    pieces.push_back(piece);
  }
  return pieces;
}

Piece seeing(Sight sight, int sequence, int start, int count) {
  return {.sequence = sequence,
          .role = Role::prompt,
          .start = start,
          .count = count,
          .outputs = 0,
          .sight = sight};
}

std::vector<std::vector<Piece>> side_by_side(const std::vector<std::vector<Piece>>& lanes) {
  std::vector<std::vector<Piece>> steps;
  for (const std::vector<Piece>& lane : lanes) {
    steps.resize(std::max(steps.size(), lane.size()));
    for (size_t i = 0; i < lane.size(); ++i) steps[i].push_back(lane[i]);
  }
  return steps;
}

Script one_at_a_time(Script script) {
  for (const std::vector<Piece>& step : std::exchange(script.steps, {})) {
    for (const Piece& piece : step) script.steps.push_back({piece});
  }
  return script;
}

Script with_memory_for(const graph::Graph& graph, Script script) {
  script.window = longest_window(graph);
  if (script.window > 0) give_window_pages(script);
  for (int32_t i = 0; i < script.sequences.size() && !graph.recurrent_states.empty(); ++i) {
    script.sequences[i].state = i;
  }
  script.input_width = input_width(graph);
  script.feature_width = feature_width(graph);
  for (Sequence& sequence : script.sequences) {
    for (size_t i = sequence.inputs.size(); i < sequence.tokens.size() * script.input_width; ++i) {
      sequence.inputs.push_back(static_cast<float>(keyed_random(~sequence.slot, i) % 3501) / 1000 - 1.75F);
    }
  }
  return script;
}

Capacity capacity_for(const Script& script) {
  Capacity capacity;
  for (const Sequence& sequence : script.sequences) {
    capacity.sequences = std::max(capacity.sequences, sequence.slot + 1);
    capacity.context = std::max<int>(capacity.context, sequence.tokens.size());
    capacity.pages = std::max(capacity.pages, std::ranges::max(sequence.pages) + 1);
    capacity.states = std::max(capacity.states, sequence.state + 1);
    for (const int32_t page : sequence.window_pages) {
      capacity.window_pages = std::max(capacity.window_pages, page + 1);
    }
  }
  for (const std::vector<Piece>& step : script.steps) {
    int rows = 0;
    int outputs = 0;
    for (const Piece& piece : step) {
      rows += piece.count;
      outputs += outputs_of(piece);
      capacity.states = std::max(capacity.states, piece.state_after.value_or(kNoState) + 1);
    }
    capacity.rows = std::max(capacity.rows, rows);
    capacity.outputs = std::max(capacity.outputs, outputs);
  }
  return capacity;
}

Transcript play(Program& program, const Script& script) {
  Transcript transcript;
  for (const std::vector<Piece>& step : script.steps) {
    std::vector<Segment> segments;
    std::vector<std::vector<int32_t>> window_pages;  // what the segments point into
    std::vector<std::vector<float>> features;        // likewise
    std::vector<RowId> rows;
    for (const Piece& piece : step) {
      const Sequence& sequence = script.sequences[piece.sequence];
      const int end = piece.start + piece.count;
      segments.push_back(
          {.slot = sequence.slot,
           .role = piece.role,
           .start = piece.start,
           .tokens = std::span(sequence.tokens).subspan(piece.start, piece.count),
           .pages = std::span(sequence.pages).first(ceil_div(end, kPageTokens)),
           .outputs = outputs_of(piece),
           .keep_logits = true,
           .sampling = sequence.sampling,
           .window_pages = window_pages.emplace_back(held_window_pages(script, piece)),
           .state_before = piece.state_before.value_or(piece.start == 0 ? kNoState : sequence.state),
           .state_after = piece.state_after.value_or(sequence.state),
           .sight = piece.sight,
           .position_shift = sequence.position_shift,
           .positions = part_of(sequence.positions, piece, 1),
           .inputs = part_of(sequence.inputs, piece, script.input_width),
           .features = features.emplace_back(piece.count * script.feature_width, NAN),
           .denoising = sequence.denoising});
      for (int position = end - outputs_of(piece); position < end; ++position) {
        rows.push_back({piece.sequence, position});
      }
    }
    program.submit(segments);
    const std::span<const Output> outputs = program.wait();
    invariant(outputs.size() == rows.size(), "a step returns one output for each row that asked");
    for (size_t i = 0; i < rows.size(); ++i) {
      transcript[rows[i]] = {outputs[i].token, {outputs[i].logits.begin(), outputs[i].logits.end()}};
    }
    for (size_t i = 0; i < step.size() && script.feature_width > 0; ++i) {
      for (int row = 0; row < step[i].count; ++row) {
        const float* first = &features[i][row * script.feature_width];
        transcript[{step[i].sequence, step[i].start + row}].features.assign(first,
                                                                            first + script.feature_width);
      }
    }
  }
  return transcript;
}

Transcript play(Backend& backend, const graph::Graph& graph, const Script& script) {
  const Script placed = with_memory_for(graph, script);
  return play(*backend.compile(graph, capacity_for(placed)), placed);
}

}  // namespace scoria::testing
