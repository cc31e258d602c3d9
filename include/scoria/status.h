// What an Engine tells about itself. None of it holds text or tokens of a request.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "scoria/request.h"

namespace scoria {

struct DeviceInfo {
  std::string id;            // as EngineOptions::device takes it
  std::string name;          // the maker's
  std::string kernels;       // the instruction set or tier in use
  int64_t memory_bytes = 0;  // free before the model is loaded
  bool automatic = false;    // whether "auto" may choose it
};

struct ModelInfo {
  std::string family;         // the checkpoint's model_type
  std::string weight_format;  // of most of the weights: "bf16", "affine4-g64-bf16"
  int64_t parameters = 0;
  int layers = 0;
  int vocabulary = 0;
  int context_length = 0;              // that the model was made for; MemoryBudget::context is what is served
  int64_t weight_bytes_per_token = 0;  // read to generate one token
  std::vector<Token> end_tokens;
  SamplingOptions sampling_defaults;
  int max_image_tokens = 0;  // of one image; 0 if it takes none
  int canvas_length = 0;     // 0 unless it generates by diffusion
};

struct MemoryBudget {
  int64_t limit_bytes = 0;  // what the engine may use in all
  int64_t weight_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t kv_bytes = 0;            // at most, windows and states included: they are taken as they are needed
  int64_t kv_bytes_per_token = 0;  // in the layers that see every token
  int64_t needed_bytes = 0;  // weights, scratch, and one sequence that fills the window with one snapshot
  int context = 0;           // the window: tokens in a prompt and its reply
  int max_batch = 0;

  // Sliding-window and recurrent layers take a fixed amount for each sequence, and for each snapshot.
  int sliding_window = 0;  // tokens; 0 without such layers
  int64_t sliding_bytes_per_token = 0;
  int64_t state_bytes = 0;  // of all the recurrent layers
  int seats = 0;            // sequences and snapshots that fit at once; 0 if the model has neither kind
  int64_t seats_bytes = 0;  // their share of kv_bytes

  bool fits() const { return needed_bytes <= limit_bytes; }
};

struct EngineInfo {
  ModelInfo model;
  DeviceInfo device;
  MemoryBudget memory;
  std::string model_hash;  // 64 hexadecimal digits, or empty if it was not computed; see docs/integrity.md
  // Two engines with the same checkpoint and the same text here give the same bits. It names the build, the
  // device, its kernels and driver, and what was done to the weights while they loaded.
  std::string numerics;
};

struct Statistics {
  // Now.
  int queued = 0;  // requests that wait for their turn, preempted ones included
  int running = 0;
  int batch_size = 0;  // sequences in the latest step
  int pages = 0;       // of KV, in the budget
  int pages_in_use = 0;
  int pages_cached = 0;  // held only for a later request

  // Since the start.
  int64_t steps = 0;
  int64_t requests = 0;       // ended, in any way
  int64_t prompt_tokens = 0;  // of the requests that have started
  int64_t cached_tokens = 0;  // those among them that came from the cache
  int64_t generated_tokens = 0;
  int64_t preemptions = 0;
  int64_t evictions = 0;  // pages

  // For sliding-window and recurrent layers: in the budget, held by requests, and held for later ones.
  int window_pages = 0;
  int window_pages_in_use = 0;
  int states = 0;
  int states_in_use = 0;
  int snapshots = 0;
  int64_t snapshot_evictions = 0;  // since the start

  // The disk cache, since the start.
  int64_t disk_read_bytes = 0;
  int64_t disk_written_bytes = 0;

  // Since the start: guesses that were checked, and those that were right.
  int64_t draft_tokens = 0;
  int64_t accepted_draft_tokens = 0;
};

struct Health {
  bool healthy = true;  // false for good after a device failure
  bool step_in_flight = false;
  double step_seconds = 0;  // how long the device has been on that step
  double longest_step_seconds = 0;
};

// One device step, for tracing.
struct StepRecord {
  int64_t index = 0;
  std::chrono::steady_clock::time_point submitted;
  std::chrono::steady_clock::time_point finished;
  int sequences = 0;
  int prompt_rows = 0;
  int generated_rows = 0;
};

}  // namespace scoria
