#include "engine/hash_device.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <stdexcept>

#include "base/integers.h"
#include "base/random.h"

namespace scoria::testing {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

uint64_t absorb(uint64_t digest, uint64_t stored) {
  return mix64(digest ^ stored);
}

uint64_t bits_of(float number) {
  return std::bit_cast<uint32_t>(number);
}

struct Row {
  int32_t token;
  Role role;
  Position rotation;
  float given = 0;
  float ahead = 0;  // what is given to the last row that it sees, if that is not itself
};

// What a row stores, given the digest of all that it reads.
uint64_t cell(const HashDevice& device, uint64_t digest, int position, const Row& row) {
  const bool marks_role = row.role == Role::generated && !device.roles_agree;
  uint64_t unlike_text = mix64(bits_of(row.given) << 32 | bits_of(row.ahead));
  for (const int32_t turned : row.rotation) unlike_text = absorb(unlike_text, turned - position);
  return keyed_random(digest + position + unlike_text, row.token * 2 + (marks_role ? 1 : 0));
}

Row row_of(const Segment& segment, int index, int32_t token) {
  const int position = segment.start + index + segment.position_shift;
  const size_t width = segment.inputs.size() / segment.tokens.size();
  require(width > 0 || (token != kGivenRow && segment.sight == Sight::causal), "an image's rows have inputs");
  return {.token = token,
          .role = segment.role,
          .rotation =
              segment.positions.empty() ? Position{position, position, position} : segment.positions[index],
          .given = token == kGivenRow ? segment.inputs[index * width] : 0,
          .ahead = segment.sight != Sight::causal ? segment.inputs[segment.inputs.size() - width] : 0};
}

// Canvases settle after a few steps, or never.
void denoise(uint64_t digest, const Segment& segment, int vocabulary) {
  require(segment.sight == Sight::whole && segment.role == Role::prompt, "a canvas sees itself");
  const size_t width = segment.inputs.size() / segment.tokens.size();
  const Denoising& denoising = segment.denoising;
  digest = absorb(digest, denoising.seed + bits_of(denoising.temperature) + segment.position_shift);
  for (size_t i = 0; i < segment.tokens.size(); ++i)
    digest = keyed_random(digest + segment.tokens[i], bits_of(segment.inputs[i * width]));
  std::ranges::fill(segment.features, 0);
  for (size_t i = 0; i < segment.tokens.size(); ++i) {
    const uint64_t hash = keyed_random(digest, i);
    const auto below = [&](int limit, int shift) { return static_cast<float>((hash >> shift) % limit); };
    const float row[] = {digest % 3 == 0 ? 0 : below(16, 0) / 64, below(vocabulary, 8), below(16, 20) / 16,
                         below(vocabulary, 28), below(1000, 40)};
    std::ranges::copy(row, &segment.features[i * (graph::kDrawWidth + width)]);
  }
}

// What a row reads of the rows before it, through each kind of layer.
struct Past {
  uint64_t full = 0;
  uint64_t window = 0;  // a sum, so that cells can leave it
  uint64_t state = 0;

  uint64_t digest(const Layers& layers) const {
    return (layers.full ? full : 0) + (layers.window > 0 ? window : 0) + (layers.recurrent ? state : 0);
  }
  void add(uint64_t stored, uint64_t leaving_window) {
    full = absorb(full, stored);
    window += stored - leaving_window;
    state = keyed_random(state, stored);
  }
};

// The window pages that a segment reads or writes.
std::span<const int32_t> window_of(const Segment& segment, int window) {
  return window == 0 ? segment.window_pages
                     : segment.window_pages.subspan(first_window_page(segment.start, window));
}

float logit(uint64_t digest, int token) {
  return static_cast<float>(keyed_random(digest, token) >> 40) * 0x1p-21F;
}

// `edits` is by token.
int32_t draw(const HashDevice& device, uint64_t digest, const Sampling& sampling,
             std::span<const LogitEdit> edits) {
  uint64_t hash = digest + sampling.seed;
  for (int token = 0; token < device.vocabulary; ++token) {
    hash = keyed_random(hash, std::llround(64 * edited_logit(1, edits[token], sampling)));
  }
  return static_cast<int32_t>(hash % device.vocabulary);
}

class HashProgram final : public Program {
 public:
  HashProgram(HashDevice device, const Capacity& capacity)
      : device_(std::move(device)),
        capacity_(capacity),
        last_sampled_(capacity.sequences),
        states_(capacity.states) {}

  void submit(Step step) override {
    check(step);
    if (device_.on_submit) device_.on_submit(step);
    Result& result = queued_.emplace_back();
    for (const Segment& segment : step)
      parent_ != nullptr ? parent_->run_canvas(segment) : run(segment, result);
  }

  std::span<const Output> wait() override {
    require(!queued_.empty(), "a step is in flight");
    if (device_.on_wait) device_.on_wait();
    returned_ = std::move(queued_.front());
    queued_.pop_front();
    return returned_.outputs;
  }

  std::unique_ptr<Program> attach(const graph::Graph& /*graph*/, const Capacity& capacity) override {
    auto canvas = std::make_unique<HashProgram>(device_, capacity);
    canvas->parent_ = this;
    return canvas;
  }

  void wipe(const Holdings& holdings) override {
    for (const int32_t page : holdings.pages) std::fill_n(&at(cells_, page, 0), kPageTokens, 0);
    for (const int32_t page : holdings.window_pages) std::fill_n(&at(window_cells_, page, 0), kPageTokens, 0);
    for (const int32_t state : holdings.states) states_.at(state) = 0;
  }

  void read(const Holdings& holdings, std::span<std::byte> bytes) override {
    std::ranges::fill(bytes, std::byte{});
    each_item(holdings, bytes.size(), [&](std::span<std::byte> item, size_t offset) {
      std::ranges::copy(item, bytes.data() + offset);
    });
  }

  void write(const Holdings& holdings, std::span<const std::byte> bytes) override {
    each_item(holdings, bytes.size(), [&](std::span<std::byte> item, size_t offset) {
      std::ranges::copy(bytes.subspan(offset, item.size()), item.data());
    });
  }

  void wipe_scratch() override {
    require(queued_.empty(), "no step is in flight when scratch is wiped");
    std::ranges::fill(last_sampled_, 0);
    returned_ = {};
    if (device_.on_wipe_scratch) device_.on_wipe_scratch();
  }

  void read_back(const MemoryReader& reader) override {
    reader(std::as_bytes(std::span(last_sampled_)));
    for (const auto* cells : {&cells_, &window_cells_, &states_}) reader(std::as_bytes(std::span(*cells)));
  }

  int64_t peak_memory_bytes() const override { return static_cast<int64_t>(cells_.size()); }
  void start_profile() override { require(queued_.empty(), "no step is in flight when a profile starts"); }
  std::vector<KernelTime> finish_profile() override {
    require(queued_.empty(), "no step is in flight when a profile ends");
    return {{.name = "hash"}};
  }

 private:
  struct Result {
    std::vector<Output> outputs;
    std::vector<std::vector<float>> logits;
    std::vector<int32_t> window_pages;  // that it read or wrote
    std::vector<int32_t> states_left;   // that it read and did not write
  };

  // An item starts its share of the caller's bytes, which the estimate may make larger than it is, or empty.
  template <typename Copy>
  void each_item(const Holdings& holdings, size_t total_bytes, const Copy& copy) {
    require(queued_.empty(), "no step is in flight while memory is copied");
    size_t offset = 0;
    const auto visit = [&](uint64_t& first, size_t cells, size_t share) {
      require(offset + share <= total_bytes, "the bytes cover the holdings");
      copy(std::as_writable_bytes(std::span(&first, std::min(cells, share / sizeof(first)))), offset);
      offset += share;
    };
    const MemoryEstimate& sizes = device_.estimate;
    for (const int32_t page : holdings.pages) visit(at(cells_, page, 0), kPageTokens, sizes.page_bytes);
    for (const int32_t page : holdings.window_pages) {
      visit(at(window_cells_, page, 0), kPageTokens, sizes.window_page_bytes);
    }
    for (const int32_t state : holdings.states) visit(states_.at(state), 1, sizes.state_bytes);
  }

  void check(Step step) const {
    require(!step.empty() && queued_.size() < kStepsInFlight, "the step is neither empty nor a third");
    int rows = 0;
    int outputs = 0;
    for (const Segment& segment : step) {
      const int end = segment.start + static_cast<int>(segment.tokens.size());
      rows += end - segment.start;
      outputs += segment.outputs;
      require(segment.start < end && segment.outputs <= end - segment.start, "outputs are among the rows");
      require(end <= capacity_.context && segment.pages.size() >= ceil_div(end, kPageTokens),
              "pages cover it");
      require(
          segment.drafts == 0 || (segment.drafts <= capacity_.drafts && segment.drafts < segment.outputs &&
                                  segment.role == Role::generated && segment.tokens[0] != kLastSampled),
          "drafts follow a known, generated row that has an output");
      require(std::ranges::max(segment.pages) < capacity_.pages, "pages exist");
      require(std::ranges::count(step, segment.slot, &Segment::slot) == 1, "slots are distinct");
      for (int index = segment.start / kPageTokens; index < ceil_div(end, kPageTokens); ++index) {
        for (const Segment& other : step) {
          require(std::ranges::count(other.pages, segment.pages[index]) == (&other == &segment ? 1 : 0),
                  "no segment reads a page that another writes");
        }
      }
      if (device_.layers.window > 0) check_window(step, segment, end);
      if (device_.layers.recurrent) check_state(step, segment);
    }
    require(rows <= capacity_.rows && outputs <= capacity_.outputs, "the step fits the capacity");
  }

  void check_window(Step step, const Segment& segment, int end) const {
    const int window = device_.layers.window;
    require(segment.window_pages.size() >= ceil_div(end, kPageTokens), "window pages cover it");
    const auto [lowest, highest] = std::ranges::minmax(window_of(segment, window));
    require(lowest >= 0 && highest < capacity_.window_pages, "window pages exist");
    for (int index = segment.start / kPageTokens; index < ceil_div(end, kPageTokens); ++index) {
      const int32_t page = segment.window_pages[index];
      for (const Segment& other : step) {
        require(std::ranges::count(window_of(other, window), page) == (&other == &segment ? 1 : 0),
                "no segment reads a window page that another writes");
      }
      require(index * kPageTokens < segment.start || queued_.empty() ||
                  std::ranges::count(queued_.front().window_pages, page) == 0,
              "a window page is not begun again while a step in flight reads it");
    }
  }

  void check_state(Step step, const Segment& segment) const {
    require((segment.state_before == kNoState) == (segment.start == 0), "only position 0 has no state");
    require(segment.role == Role::generated || segment.start % kPageTokens == 0, "prompt rows start a page");
    for (const Segment& other : step) {
      require(&other == &segment ||
                  (other.state_before != segment.state_after && other.state_after != segment.state_after),
              "no segment uses a state that another writes");
    }
    require(queued_.empty() || std::ranges::count(queued_.front().states_left, segment.state_after) == 0,
            "a state is not written while a step in flight reads it");
  }

  static uint64_t& at(std::vector<uint64_t>& cells, int32_t page, int position) {
    cells.resize(std::max<size_t>(cells.size(), (page + 1) * kPageTokens));
    return cells[page * kPageTokens + position % kPageTokens];
  }

  uint64_t& in_page(const Segment& segment, int position) {
    return at(cells_, segment.pages[position / kPageTokens], position);
  }

  uint64_t& in_window(const Segment& segment, int position) {
    return at(window_cells_, segment.window_pages[position / kPageTokens], position);
  }

  Past read_past(const Segment& segment) {
    Past past;
    for (int position = 0; position < segment.start; ++position) {
      past.full = absorb(past.full, in_page(segment, position));
      if (segment.start - position < device_.layers.window) past.window += in_window(segment, position);
    }
    if (segment.state_before != kNoState) past.state = states_.at(segment.state_before);
    return past;
  }

  // It spoils the rows that it writes, for whoever takes them for committed ones.
  void run_canvas(const Segment& segment) {
    require(queued_.empty(), "the two programs take turns");
    denoise(read_past(segment).digest(device_.layers), segment, device_.vocabulary);
    for (int position = segment.start; position < segment.start + segment.tokens.size(); ++position) {
      in_page(segment, position) = 1;
      if (device_.layers.window > 0) in_window(segment, position) = 1;
    }
  }

  void run(const Segment& segment, Result& result) {
    const Layers& layers = device_.layers;
    std::ranges::copy(window_of(segment, layers.window), std::back_inserter(result.window_pages));
    if (segment.state_before != segment.state_after) result.states_left.push_back(segment.state_before);

    Past past = read_past(segment);
    for (int row = 0; row < segment.tokens.size(); ++row) {
      const int position = segment.start + row;
      const bool is_fed_back = segment.tokens[row] == kLastSampled;
      const int32_t input = is_fed_back ? last_sampled_.at(segment.slot) : segment.tokens[row];
      const uint64_t stored = cell(device_, past.digest(layers), position, row_of(segment, row, input));
      const uint64_t digest = absorb(past.digest(layers), stored);
      in_page(segment, position) = stored;
      if (layers.window > 0) in_window(segment, position) = stored;
      const int leaving = position + 1 - layers.window;
      past.add(stored, layers.window > 0 && leaving >= 0 ? in_window(segment, leaving) : 0);
      const int firm_rows = static_cast<int>(segment.tokens.size()) - segment.drafts;
      if (layers.recurrent && row < firm_rows) states_.at(segment.state_after) = past.state;
      if (row + segment.outputs < segment.tokens.size()) continue;

      std::vector<LogitEdit> edits(device_.vocabulary);
      for (const LogitEdit& edit : segment.sampling.edits) edits.at(edit.token) = edit;
      if (is_fed_back) {
        edits[input].seen = 1;
        ++edits[input].generated;
      }
      for (int draft = firm_rows; draft <= row; ++draft) {
        edits.at(segment.tokens[draft]).seen = 1;
        ++edits.at(segment.tokens[draft]).generated;
      }
      Output output{.token = draw(device_, digest, segment.sampling, edits)};
      if (device_.script) output.token = device_.script(position, input).value_or(output.token);
      if (segment.keep_logits) {
        std::vector<float>& logits = result.logits.emplace_back(device_.vocabulary);
        for (int token = 0; token < device_.vocabulary; ++token) logits[token] = logit(digest, token);
        output.logits = logits;
      }
      last_sampled_.at(segment.slot) = std::max(output.token, 0);
      result.outputs.push_back(output);
    }
  }

  HashDevice device_;
  Capacity capacity_;
  std::vector<int32_t> last_sampled_;
  std::vector<uint64_t> cells_;
  std::vector<uint64_t> window_cells_;
  std::vector<uint64_t> states_;
  std::deque<Result> queued_;
  Result returned_;
  HashProgram* parent_ = nullptr;  // that it is attached to
};

class HashBackend final : public Backend {
 public:
  explicit HashBackend(HashDevice device) : device_(std::move(device)) {}

  DeviceDescription description() const override {
    return {.id = device_.id, .name = "hash", .kernels = "none", .memory_bytes = device_.memory_bytes};
  }
  int preferred_rows() const override { return device_.preferred_rows; }
  bool roles_agree() const override { return device_.roles_agree; }
  bool runs_on_host() const override { return device_.runs_on_host; }
  MemoryEstimate estimate(const graph::Graph&, const Capacity&) const override { return device_.estimate; }
  double measure_bandwidth() override { return 1e9; }

  std::unique_ptr<Program> compile(const graph::Graph& graph, const Capacity& capacity) override {
    if (device_.on_compile) device_.on_compile();
    device_.vocabulary = graph[graph.logits].width;
    device_.layers = {.full = kv_values_per_token(graph) > 0,
                      .window = longest_window(graph),
                      .recurrent = !graph.recurrent_states.empty()};
    return make_program(device_, capacity);
  }

 private:
  HashDevice device_;
};

// Reads a sequence a row at a time, with no pages.
class PlainReader {
 public:
  PlainReader(const HashDevice& device, engine::Images images) : device_(device), images_(images) {}

  int rows() const { return static_cast<int>(cells_.size()); }
  int shift() const { return turned_ - rows(); }
  uint64_t past() const { return past_.digest(device_.layers); }

  // Returns the digest that the row's outputs come from.
  uint64_t read(int32_t token, Role role) {
    const int position = rows();
    Row row{.token = token, .role = role, .rotation = {turned_, turned_, turned_}};
    int turns = 1;
    for (const engine::PromptImage& image : images_) {
      const int index = position - image.start;
      if (index < 0 || index >= image.tokens()) continue;
      row.token = kGivenRow;
      row.given = image_row(image.digest[0], index);
      if (image.sight != Sight::causal) row.ahead = image_row(image.digest[0], image.tokens() - 1);
      if (!image.has_grid_positions) continue;
      row.rotation = {turned_, turned_ + index / image.columns, turned_ + index % image.columns};
      turns = index + 1 < image.tokens() ? 0 : std::max(image.rows, image.columns);
    }
    turned_ += turns;
    cells_.push_back(cell(device_, past(), position, row));
    const uint64_t digest = absorb(past(), cells_.back());
    const int leaving = position + 1 - device_.layers.window;
    past_.add(cells_.back(), device_.layers.window > 0 && leaving >= 0 ? cells_[leaving] : 0);
    return digest;
  }

 private:
  const HashDevice& device_;
  engine::Images images_;
  Past past_;
  std::vector<uint64_t> cells_;
  int turned_ = 0;  // the position of the next row of text
};

}  // namespace

std::unique_ptr<Program> make_program(const HashDevice& device, const Capacity& capacity) {
  return std::make_unique<HashProgram>(device, capacity);
}

std::unique_ptr<Backend> make_backend(const HashDevice& device) {
  return std::make_unique<HashBackend>(device);
}

ExpectedRun expected_run(const HashDevice& device, std::vector<int32_t> prompt, int max_tokens,
                         const Sampling& sampling, engine::Images images) {
  const auto prompt_length = static_cast<int>(prompt.size());
  ExpectedRun run{.tokens = std::move(prompt)};
  std::vector<LogitEdit> edits(device.vocabulary);
  for (const LogitEdit& edit : sampling.edits) edits[edit.token].bias = edit.bias;
  PlainReader reader(device, images);
  for (int position = 0; position < run.tokens.size(); ++position) {
    const int32_t token = run.tokens[position];
    const Role role = position < prompt_length ? Role::prompt : Role::generated;
    edits[token].seen = 1;
    edits[token].generated += role == Role::generated ? 1 : 0;
    const uint64_t digest = reader.read(token, role);
    run.first_logit.push_back(logit(digest, 0));
    if (position + 1 >= prompt_length && run.tokens.size() < prompt_length + max_tokens) {
      run.tokens.push_back(draw(device, digest, sampling, edits));
    }
  }
  return run;
}

ExpectedRun expected_run(const HashDevice& device, std::vector<int32_t> prompt,
                         const engine::DenoisingRules& rules, engine::Images images) {
  ExpectedRun run{.tokens = std::move(prompt)};
  PlainReader reader(device, images);
  engine::Denoiser denoiser(rules);
  while (run.tokens.size() < rules.reply_end) {
    while (reader.rows() < run.tokens.size()) reader.read(run.tokens[reader.rows()], Role::prompt);
    Segment segment{.role = Role::prompt, .start = reader.rows(), .position_shift = reader.shift()};
    denoiser.describe(segment);
    denoise(reader.past(), segment, device.vocabulary);
    if (denoiser.advance() == engine::Denoiser::Progress::done)
      std::ranges::copy(denoiser.canvas().tokens, std::back_inserter(run.tokens));
  }
  run.tokens.resize(rules.reply_end);
  return run;
}

}  // namespace scoria::testing
