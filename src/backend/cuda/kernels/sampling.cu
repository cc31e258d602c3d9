// Turns rows of logits into tokens, as backend/sampling.h defines it. The first kernel edits and summarizes
// chunks of a row. The second picks the token, and never reads a chunk whose largest logit is out of the
// running.
#include "backend/cuda/kernels/noise.cuh"

namespace scoria::cuda {
namespace {

constexpr float kMasked = -3.4e38F;

DEVICE int chunks_of(const SampleArguments& a) {
  return (a.vocabulary + kSampleChunk - 1) / kSampleChunk;
}

DEVICE bool has_filters(const OutputRecord& request) {
  return request.top_k != 0 || request.top_p < 1 || request.min_p > 0;
}

// Relative to a token whose logit is `largest`.
DEVICE Candidate draw_for(const OutputRecord& request, int token, float logit, float largest) {
  return {(logit - largest) / request.temperature + gumbel_noise(request.noise_key, token), token};
}

DEVICE float edited(float logit, const EditRecord& edit, const OutputRecord& request) {
  if (edit.seen != 0)
    logit = logit > 0 ? logit / request.repetition_penalty : logit * request.repetition_penalty;
  if (edit.generated > 0)
    logit -= request.presence_penalty + request.frequency_penalty * static_cast<float>(edit.generated);
  return logit + edit.bias;
}

struct ChunkEdits {
  EditRecord of[kSampleChunk];
};

DEVICE Quad with_edits(const SampleArguments& a, const OutputRecord& request, Quad quad) {
  auto& edits = shared<ChunkEdits>().of;
  const int first = static_cast<int>(blockIdx.x) * kSampleChunk;
  UNROLLED for (int i = 0; i < 4; ++i) edits[4 * thread_index() + i] = {};
  sync_block();
  for (int i = thread_index(); i < request.edit_count; i += kThreads) {
    const EditRecord edit = a.pass.edits[request.first_edit + i];
    if (edit.token >= first && edit.token < first + kSampleChunk) edits[edit.token - first] = edit;
  }
  sync_block();
  const int uncounted = request.uncounted_slot < 0 ? -1 : a.last_sampled[request.uncounted_slot];
  UNROLLED for (int i = 0; i < 4; ++i) {
    EditRecord edit = edits[4 * thread_index() + i];
    if (first + 4 * thread_index() + i == uncounted) edit = {uncounted, edit.bias, 1, edit.generated + 1};
    quad[i] = edited(quad[i], edit, request);
  }
  return quad;
}

DEVICE void summarize_chunk(const SampleArguments& a) {
  const int output = blockIdx.y;
  await_inputs();
  if (output >= a.pass.counts->outputs) return;
  const OutputRecord request = a.pass.outputs[output];
  const int first = 4 * global_index();
  const bool exists = first < a.vocabulary;
  const bool is_masked = request.mask != nullptr;
  Quad quad = load_quad(is_masked ? request.held_logits : a.logits[output], first, a.vocabulary);
  if (exists && request.kept_logits != nullptr) store(request.kept_logits + first, quad);
  const bool is_edited = request.edit_count > 0 || request.uncounted_slot >= 0;
  if (is_edited) quad = with_edits(a, request, quad);
  if (exists && !is_masked && request.held_logits != nullptr) store(request.held_logits + first, quad);

  const uint32_t allowed = exists && is_masked ? request.mask[first / 32] >> first % 32 : 0xF;
  float spoiler = 0;
  Candidate best{kMasked, kNoIndex};
  UNROLLED for (int i = 0; i < 4; ++i) {
    spoiler += 0 * quad[i];
    if (first + i >= a.vocabulary || (allowed >> i & 1) == 0) quad[i] = kMasked;
    best = Best()(best, {quad[i], first + i});
  }
  if (exists && (is_edited || is_masked)) store(a.logits[output] + first, quad);
  best = reduce_block<kThreads>(best, Best());
  const float largest = best.score;
  if (request.temperature > 0 && !has_filters(request)) {
    best = {kMasked, kNoIndex};
    UNROLLED for (int i = 0; i < 4; ++i) best = Best()(draw_for(request, first + i, quad[i], largest), best);
    best = reduce_block<kThreads>(best, Best());
  }
  spoiler = reduce_block<kThreads>(spoiler, Sum());
  if (thread_index() == 0)
    a.summaries[output * chunks_of(a) + blockIdx.x] = {largest, best.score, best.index, spoiler == 0};
}

constexpr int kBins = 1024;
constexpr int kLimbBits = 13;           // a weight is two limbs, so that 2^19 of them fit 32-bit counters
constexpr float kFullWeight = 0x1p26F;  // of the likeliest token
constexpr float kLastWeighed = -19;     // the logarithm of a weight that rounds to zero
constexpr int kPickThreads = kWideThreads;

struct Selection {
  float chunk_largest[kMostSampleChunks];
  int listed[kMostSampleChunks];
  uint32_t listed_count;
  uint32_t limbs[2][kBins];
  uint64_t bin_groups[kWarp];
};

struct RankRange {
  uint32_t lowest;
  uint32_t highest;
};

// Top-k and top-p by radix selection. Its histograms hold integers, whose sums no order of arrival can
// change.
class Filter {
 public:
  DEVICE Filter(const SampleArguments& a, const OutputRecord& request, float largest)
      : a_(a), request_(request), largest_(largest), selection_(shared<Selection>()) {}

  DEVICE int draw() const {
    // Tokens too unlikely to have a weight are also too unlikely for any noise to lift.
    uint32_t lowest = rank_below_largest(2 * kLastWeighed);
    if (request_.top_k != 0 &&
        request_.top_k <= chunks_of(a_)) {  // k chunks reach this bound, so k tokens do
      RankRange range{lowest, rank_of(largest_)};
      uint64_t wanted = request_.top_k;
      narrow(range, fill_histogram(range, Tally::chunks), wanted);
      lowest = range.lowest;
    }
    if (request_.top_k != 0) lowest = threshold(lowest, Tally::tokens);
    if (request_.top_p < 1) lowest = threshold(max(lowest, rank_below_largest(kLastWeighed)), Tally::weights);
    if (request_.min_p > 0) lowest = max(lowest, rank_below_largest(fminf(logf(request_.min_p), 0)));

    Candidate best{kMasked, kNoIndex};
    each_token_from(lowest, [&](int token, float logit) {
      best = Best()(best, draw_for(request_, token, logit, largest_));
    });
    return reduce_block<kPickThreads>(best, Best()).index;
  }

 private:
  enum class Tally : uint8_t { chunks, tokens, weights };

  DEVICE uint32_t rank_below_largest(float log_weight) const {
    return rank_of(fmaxf(fmaf(log_weight, request_.temperature, largest_), kMasked));
  }

  template <typename Visit>
  DEVICE void each_token_from(uint32_t lowest, Visit visit) const {
    constexpr int kChunkQuads = kSampleChunk / 4;
    sync_block();
    if (thread_index() == 0) selection_.listed_count = 0;
    sync_block();
    if (const int chunk = thread_index();
        chunk < chunks_of(a_) && rank_of(selection_.chunk_largest[chunk]) >= lowest) {
      selection_.listed[add_atomically(selection_.listed_count, 1)] = chunk;
    }
    sync_block();
    const int quads = static_cast<int>(selection_.listed_count) * kChunkQuads;
    for (int index = thread_index(); index < quads; index += kPickThreads) {
      const int first = selection_.listed[index / kChunkQuads] * kSampleChunk + index % kChunkQuads * 4;
      const Quad quad = load_quad(a_.logits[blockIdx.y], first, a_.vocabulary);
      UNROLLED for (int i = 0; i < 4; ++i) {
        if (first + i < a_.vocabulary && rank_of(quad[i]) >= lowest) visit(first + i, quad[i]);
      }
    }
  }

  DEVICE uint64_t bin_weight(int bin) const {
    return (uint64_t{selection_.limbs[1][bin]} << kLimbBits) + selection_.limbs[0][bin];
  }

  // Bin 0 holds the highest ranks. Returns the logarithm of the bins' width.
  DEVICE int fill_histogram(RankRange range, Tally kind) const {
    static_assert(kBins == kPickThreads);
    const int shift = max(22 - __clz(static_cast<int>(range.highest - range.lowest)), 0);
    const int thread = thread_index();
    const auto tally = [&](int /*token*/, float logit) {
      const uint32_t rank = rank_of(logit);
      if (rank < range.lowest || rank > range.highest) return;
      const auto weight = static_cast<uint32_t>(
          kind == Tally::weights ? fmaf(expf((logit - largest_) / request_.temperature), kFullWeight, 0.5F)
                                 : 1);
      const uint32_t bin = (range.highest - rank) >> shift;
      add_atomically(selection_.limbs[0][bin], weight & ((1U << kLimbBits) - 1));
      if (weight >> kLimbBits != 0) add_atomically(selection_.limbs[1][bin], weight >> kLimbBits);
    };
    sync_block();
    selection_.limbs[0][thread] = selection_.limbs[1][thread] = 0;
    sync_block();
    if (kind != Tally::chunks) {
      each_token_from(range.lowest, tally);
    } else if (thread < chunks_of(a_)) {
      tally(0, selection_.chunk_largest[thread]);
    }
    sync_block();
    if (thread < kWarp) {
      uint64_t sum = 0;
      for (int i = 0; i < kWarp; ++i) sum += bin_weight(thread * kWarp + (i + thread) % kWarp);
      selection_.bin_groups[thread] = sum;
    }
    sync_block();
    return shift;
  }

  // Narrows `range` to the bin in which the running weight reaches `wanted`, and takes the earlier bins off
  // `wanted`. Returns whether there is no need to look inside that bin.
  DEVICE bool narrow(RankRange& range, int shift, uint64_t& wanted) const {
    int group = 0;
    while (group + 1 < kWarp && selection_.bin_groups[group] < wanted)
      wanted -= selection_.bin_groups[group++];
    int bin = group * kWarp;
    while (bin + 1 < kBins && bin_weight(bin) < wanted) wanted -= bin_weight(bin++);
    range.highest -= min(static_cast<uint32_t>(bin) << shift, range.highest - range.lowest);
    range.lowest = range.highest - min((1U << shift) - 1, range.highest - range.lowest);
    return shift == 0 || bin_weight(bin) == wanted;
  }

  // The lowest rank, from `lowest` up, that top-k keeps, or by weights top-p.
  DEVICE uint32_t threshold(uint32_t lowest, Tally kind) const {
    RankRange range{lowest, rank_of(largest_)};
    uint64_t wanted = kind == Tally::weights ? 0 : request_.top_k;
    for (bool found = false; !found;) {
      const int shift = fill_histogram(range, kind);
      if (wanted == 0) {
        uint64_t total = 0;
        for (const uint64_t sum : selection_.bin_groups) total += sum;
        wanted = static_cast<uint64_t>(ceilf(static_cast<float>(total) * request_.top_p));
        wanted = wanted < 1 ? 1 : wanted > total ? total : wanted;
      }
      found = narrow(range, shift, wanted);
    }
    return range.lowest;
  }

  const SampleArguments& a_;
  const OutputRecord& request_;
  const float largest_;
  Selection& selection_;
};

DEVICE void pick_token(const SampleArguments& a) {
  static_assert(kMostSampleChunks <= kPickThreads);
  const int output = blockIdx.y;
  await_inputs();
  if (output >= a.pass.counts->outputs) return;
  const OutputRecord request = a.pass.outputs[output];
  ChunkSummary own{kMasked, kMasked, kNoIndex, 1};
  if (const int chunk = thread_index(); chunk < chunks_of(a)) {
    own = a.summaries[output * chunks_of(a) + chunk];
    shared<Selection>().chunk_largest[chunk] = own.largest;
  }
  // No finite logit can be taken for this score.
  const Candidate likeliest =
      reduce_block<kPickThreads>(Candidate{own.is_finite != 0 ? own.largest : INFINITY, own.token}, Best());
  int token = likeliest.index;
  if (likeliest.score == INFINITY) {
    token = kNoIndex;
  } else if (request.temperature > 0 && has_filters(request)) {
    token = Filter(a, request, likeliest.score).draw();
  } else if (request.temperature > 0) {
    const float score = own.score + (own.largest - likeliest.score) / request.temperature;
    token = reduce_block<kPickThreads>(Candidate{score, own.token}, Best()).index;
  }
  if (thread_index() != 0) return;
  *request.token = token < a.vocabulary ? token : -1;
  if (request.feeds_slot >= 0) a.last_sampled[request.feeds_slot] = token < a.vocabulary ? token : 0;
}

}  // namespace

SCORIA_KERNEL(sample_chunks, SampleArguments, kThreads, 4, summarize_chunk)
SCORIA_KERNEL(sample_token, SampleArguments, kWideThreads, 1, pick_token)

}  // namespace scoria::cuda
