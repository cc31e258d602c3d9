#include "backend/cpu/kv_pages.h"

#include <cstring>

namespace scoria::cpu {
namespace {

int64_t head_bytes(int head_size) {
  return 2 * HeadPages::half_bytes(round_up(head_size, kBlockColumns));
}

}  // namespace

KvPages::KvPages(std::span<const graph::KvState> states, int pages, bool poison_new_pages)
    : page_bytes_(page_bytes(states)),
      memory_(pages * page_bytes_, "keys and values"),
      used_(pages),
      poison_new_pages_(poison_new_pages) {
  int64_t offset = 0;
  for (const graph::KvState& state : states) {
    states_.push_back({offset, round_up(state.head_size, kBlockColumns)});
    offset += state.heads * head_bytes(state.head_size);
  }
}

int64_t KvPages::page_bytes(std::span<const graph::KvState> states) {
  int64_t bytes = 0;
  for (const graph::KvState& state : states) bytes += state.heads * head_bytes(state.head_size);
  return bytes;
}

HeadPages KvPages::head(int state, int head, const Segment& segment) const {
  const StateLayout& layout = states_[state];
  return {.first = memory_.data() + layout.offset + head * head_bytes(layout.head_size),
          .page_bytes = page_bytes_,
          .pages = segment.pages.data(),
          .size = layout.head_size};
}

void KvPages::prepare_for(const Segment& segment) {
  const int last = segment.start + static_cast<int>(segment.tokens.size()) - 1;
  for (int i = segment.start / kPageTokens; i <= last / kPageTokens; ++i) {
    const int32_t page = segment.pages[i];
    if (poison_new_pages_ && !used_[page]) poison(memory_.data() + page * page_bytes_, page_bytes_);
    used_[page] = true;
  }
}

void KvPages::wipe(std::span<const int32_t> pages) {
  for (const int32_t page : pages) {
    if (used_[page]) std::memset(memory_.data() + page * page_bytes_, 0, page_bytes_);
    used_[page] = true;
  }
}

}  // namespace scoria::cpu
