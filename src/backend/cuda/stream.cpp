#include "backend/cuda/stream.h"

#include "base/error.h"

namespace scoria::cuda {

Event::Event(const Device& device, bool is_timed) {
  device.enter();
  CUevent handle = nullptr;
  check(driver().cuEventCreate(&handle, is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
        "make an event");
  handle_.reset(handle);
}

void Event::wait() const {
  check(driver().cuEventSynchronize(handle_.get()), "finish its work");
}

double Event::seconds_since(const Event& earlier) const {
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, earlier.handle_.get(), handle_.get()), "time its work");
  return milliseconds / 1e3;
}

Stream::Stream(const Device& device) : device_(device) {
  device.enter();
  check(driver().cuStreamCreate(&handle_, CU_STREAM_NON_BLOCKING), "make a stream");
}

Stream::~Stream() {
  device_.enter();
  drain();
  driver().cuStreamDestroy(handle_);
}

void Stream::drain() noexcept {
  driver().cuStreamSynchronize(handle_);
}

void Stream::launch(const Stage& stage, const void* arguments, Nanoseconds* end_time, bool overlaps) {
  CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const Launch& shape = stage.launch;
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(shape.blocks),
                              .gridDimY = static_cast<unsigned>(shape.rows),
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(shape.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes),
                              .hStream = handle_,
                              .attrs = &overlap,
                              .numAttrs = overlaps ? 1U : 0U};
  void* parameters[] = {const_cast<void*>(arguments != nullptr ? arguments : stage.arguments.data()),
                        static_cast<void*>(&end_time)};
  const CUresult result = driver().cuLaunchKernelEx(&config, stage.function, parameters, nullptr);
  if (result != CUDA_SUCCESS) check(result, formatted("launch {}", shape.name).c_str());
}

void Stream::launch(const Stage& stage, const void* arguments, Nanoseconds* end_time) {
  launch(stage, arguments, end_time, false);
}

void Stream::launch(std::span<const Stage* const> stages, Nanoseconds* end_times) {
  for (size_t i = 0; i < stages.size(); ++i) {
    launch(*stages[i], nullptr, end_times != nullptr ? end_times + i : nullptr,
           i > 0 && device_.overlaps_kernels);
  }
}

Recording Stream::record(std::span<const Stage* const> stages, Nanoseconds* end_times) {
  if (device_.settings.graphs == 0) return {};
  const Driver& api = driver();
  const auto end_capture = [&](CUresult& result) {
    CUgraph graph = nullptr;
    result = api.cuStreamEndCapture(handle_, &graph);
    return Owned<CUgraph, &Driver::cuGraphDestroy>(graph);
  };
  CUresult result = api.cuStreamBeginCapture(handle_, CU_STREAM_CAPTURE_MODE_RELAXED);
  check(result, "record a graph");
  try {
    launch(stages, end_times);
  } catch (...) {
    end_capture(result);
    throw;
  }
  const auto graph = end_capture(result);
  check(result, "record a graph");
  CUgraphExec recording = nullptr;
  check(api.cuGraphInstantiateWithFlags(&recording, graph.get(), 0), "prepare a graph");
  return Recording(recording);
}

void Stream::replay(const Recording& recording, std::span<const Stage* const> stages,
                    Nanoseconds* end_times) {
  if (!recording) return launch(stages, end_times);
  check(driver().cuGraphLaunch(recording.get(), handle_), "launch a graph");
}

void Stream::fill(const Region& region, uint8_t byte) {
  if (region.bytes > 0)
    check(driver().cuMemsetD8Async(region.address(), byte, region.bytes, handle_), "fill memory");
}

void Stream::upload(const void* from, const Region& to) {
  if (to.bytes > 0)
    check(driver().cuMemcpyHtoDAsync(to.address(), from, to.bytes, handle_), "copy to the device");
}

void Stream::download(const Region& from, void* to) {
  check(driver().cuMemcpyDtoHAsync(to, from.address(), from.bytes, handle_), "copy from the device");
}

void Stream::mark(const Event& event) {
  check(driver().cuEventRecord(event.handle_.get(), handle_), "mark an event");
}

void Stream::finish() {
  check(driver().cuStreamSynchronize(handle_), "finish its work");
}

}  // namespace scoria::cuda
