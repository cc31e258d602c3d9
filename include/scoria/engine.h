// Scoria's C++ interface. docs/api.md is its manual.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "scoria/error.h"
#include "scoria/event.h"
#include "scoria/request.h"
#include "scoria/status.h"

namespace scoria {

struct QuantizeOptions {
  std::string mode = "affine";    // or "mxfp4", "mxfp8", "nvfp4"
  std::optional<int> bits;        // unset is the mode's default
  std::optional<int> group_size;  // likewise
};

// A drafter guesses the next tokens, and one step checks them all. The output never changes.
struct SpeculationOptions {
  bool prompt_lookup = false;         // guesses that the request's own text repeats
  std::filesystem::path draft_model;  // or else a small model, an MTP head or an assistant drafter guesses
  int max_draft_tokens = 7;           // at a time, 1 to 15; fewer are tried where more would not pay
  bool mtp = false;                   // or else the checkpoint's own multi-token prediction head guesses
};

// docs/disk-cache.md describes it.
struct DiskCacheOptions {
  std::filesystem::path folder;                   // empty for no disk cache
  int64_t budget_bytes = 10'000'000'000;          // of the folder, whoever shares it
  std::optional<std::filesystem::path> key_file;  // a secret of at least 32 bytes, to encrypt with
};

struct EngineOptions {
  std::filesystem::path model;  // a checkpoint's folder; with random weights, a config file will do
  std::string device = "auto";  // or "cpu", "vulkan[:N]", "cuda[:N]"; auto takes the fastest that fits
  int threads = 0;              // 0 is one for each usable core
  std::optional<QuantizeOptions> quantize;  // a float checkpoint, while it loads
  bool random_weights = false;              // if there is then no tokenizer, prompts must be tokens

  // Tokens in a prompt and its reply. Unset is the model's own length, or as much of it as fits.
  std::optional<int> max_context;
  int max_batch = 32;   // requests that run at once
  int max_queue = 256;  // requests that wait beyond those
  // For weights, scratch and KV together. Unset is sized from the device's free memory.
  std::optional<int64_t> memory_bytes;

  bool prefix_cache = true;
  // Keeps what is cached from changing an answer, at the cost of reading replies again on some devices.
  bool reproducible = true;
  DiskCacheOptions disk_cache;

  // Either one fills in EngineInfo::model_hash, and holds every byte that is loaded to it.
  bool hash_model = false;
  std::optional<std::string> expect_hash;  // a checkpoint with any other is refused

  // Called on the engine's thread after each step. It must be quick.
  std::function<void(const StepRecord&)> on_step;

  SpeculationOptions speculation;

  // Once a request has named a tenant, zeroes the device memory that requests have done with.
  bool wipe_memory = true;

  int kv_bits = 16;  // or 8 or 4: keys and values are quantized

  bool vision = true;  // loads the checkpoint's vision tower, if it has one
  // An image is scaled down to at most this many tokens. Unset is the checkpoint's number, up to 2,048.
  std::optional<int> max_image_tokens;
};

// The devices of this machine, fastest first.
std::vector<DeviceInfo> list_devices();

// What an Engine with these options would be, without reading any weights. The result says whether it fits.
EngineInfo inspect(const EngineOptions& options);

namespace engine {
class Core;
class Mailbox;
struct Control;
}  // namespace engine

// Refers to a submitted request. It may be copied, dropped, or kept after the engine is gone.
class RequestHandle {
 public:
  RequestHandle() = default;

  // Ends the request within one step, as `cancelled`. Does nothing once it has ended.
  void cancel() const;

 private:
  friend class engine::Core;
  std::shared_ptr<engine::Control> control_;
};

// A request's events, for a caller that waits for them. Destroying it cancels the request.
class EventStream {
 public:
  EventStream(EventStream&&) noexcept = default;
  EventStream& operator=(EventStream&& other) noexcept;
  ~EventStream();

  // Waits for the next event. Gives nothing after the last one.
  std::optional<Event> next();
  // Also gives nothing when the time runs out.
  std::optional<Event> next(std::chrono::milliseconds timeout);

  void cancel() const { handle_.cancel(); }

 private:
  friend class Engine;
  EventStream() = default;

  RequestHandle handle_;
  std::shared_ptr<engine::Mailbox> mailbox_;
};

// Called on the engine's thread, in order. It must not block, wait for the engine or destroy it; it may
// submit and cancel. If it throws, its request is cancelled.
using EventCallback = std::function<void(Event)>;

// One model on one device, serving any number of requests. Every member may be called from many threads.
// Failures are thrown as Error.
class Engine {
 public:
  explicit Engine(const EngineOptions& options);
  // Cancels the requests that remain, and waits until each has had its last event.
  ~Engine();
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;

  // These throw before any event: `invalid_argument`, ContextOverflow, `overloaded` when the queue is full,
  // and `device` when the engine is unhealthy.
  EventStream submit(const Request& request);
  RequestHandle submit(const Request& request, EventCallback on_event);

  // Submits and waits. Also throws the error of a request that fails.
  Reply generate(const Request& request);

  // Forgets what is cached for a tenant, and waits until that is wiped. Its open requests go on, and leave
  // nothing behind. An event callback must not call this.
  void drop_cache(const std::string& tenant);

  // The tokens that a request with this prompt would start from.
  std::vector<Token> tokenize(const Prompt& prompt) const;
  // Markers are spelled out, and bytes that form no character become U+FFFD.
  std::string detokenize(std::span<const Token> tokens) const;
  bool has_tokenizer() const;
  bool has_chat_template() const;

  const EngineInfo& info() const;
  Statistics statistics() const;
  // Takes no lock, so it answers even while the device hangs.
  Health health() const;

 private:
  friend class engine::Core;
  explicit Engine(std::unique_ptr<engine::Core> core);

  std::unique_ptr<engine::Core> core_;
};

}  // namespace scoria
