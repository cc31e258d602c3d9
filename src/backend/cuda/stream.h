// The queue in which the device takes its work.
#pragma once

#include <span>

#include "backend/cuda/memory.h"
#include "backend/cuda/stage.h"

namespace scoria::cuda {

class Event {
 public:
  explicit Event(const Device& device, bool is_timed = false);

  // Returns at once if it was never marked.
  void wait() const;
  double seconds_since(const Event& earlier) const;

 private:
  friend class Stream;
  Owned<CUevent, &Driver::cuEventDestroy> handle_;
};

using Recording = Owned<CUgraphExec, &Driver::cuGraphExecDestroy>;

class Stream {
 public:
  explicit Stream(const Device& device);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // `arguments` replace the stage's.
  void launch(const Stage& stage, const void* arguments = nullptr, Nanoseconds* end_time = nullptr);
  // Each but the first may start while the one before it runs. `end_times` has an entry on the device for
  // each.
  void launch(std::span<const Stage* const> stages, Nanoseconds* end_times = nullptr);
  Recording record(std::span<const Stage* const> stages, Nanoseconds* end_times = nullptr);
  // Without graphs the recording is empty, and the same stages are launched one by one.
  void replay(const Recording& recording, std::span<const Stage* const> stages,
              Nanoseconds* end_times = nullptr);

  void fill(const Region& region, uint8_t byte);
  // Pinned memory is read or written later. Other memory has been read by the time that `upload` returns.
  void upload(const void* from, const Region& to);
  void download(const Region& from, void* to);

  void mark(const Event& event);
  void finish();
  // The same for destructors, which have nobody to tell of a failure.
  void drain() noexcept;

 private:
  void launch(const Stage& stage, const void* arguments, Nanoseconds* end_time, bool overlaps);

  const Device& device_;
  CUstream handle_ = nullptr;
};

}  // namespace scoria::cuda
