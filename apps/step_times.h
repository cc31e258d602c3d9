// Times a diffusion model by its steps, since its tokens come a block at a time.
#pragma once

#include <chrono>
#include <cstdint>

#include "scoria/status.h"

namespace scoria::cli {

// Sums over steps that do not overlap.
struct StepTimes {
  double reading_seconds = 0;  // of prompts and finished blocks
  int64_t reading_rows = 0;
  double canvas_seconds = 0;
  int64_t canvas_rows = 0;
  int64_t canvas_steps = 0;

  void add(const StepRecord& step) {
    const bool is_canvas = step.prompt_rows == 0;
    (is_canvas ? canvas_seconds : reading_seconds) +=
        std::chrono::duration<double>(step.finished - step.submitted).count();
    reading_rows += step.prompt_rows;
    canvas_rows += step.generated_rows;
    canvas_steps += is_canvas ? 1 : 0;
  }

  double seconds_to_read(double rows) const {
    return reading_seconds * rows / static_cast<double>(reading_rows);
  }
  double canvas_step_ms() const { return 1e3 * canvas_seconds / static_cast<double>(canvas_steps); }
  double rows_per_canvas_step() const {
    return static_cast<double>(canvas_rows) / static_cast<double>(canvas_steps);
  }
};

}  // namespace scoria::cli
