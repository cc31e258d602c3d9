// Rows whose sampling waits for a token mask. Their step's passes set their edited logits aside, and a pass
// of their own samples them once the host knows the masks. The device runs the model in the meantime.
#pragma once

#include <array>
#include <vector>

#include "backend/backend.h"
#include "backend/vulkan/pass_writer.h"

namespace scoria::vulkan {

class WaitingMasks {
 public:
  WaitingMasks(const Capacity& capacity, int vocabulary);

  // Makes room for so many rows in one step.
  void provide(int rows, Memory& memory);

  // Notes row `index` of the segment, whose token goes to `token`, and returns where its logits are to wait.
  Address add(const Segment& segment, int index, Address token);

  bool empty() const { return records_.empty(); }

  // Asks for the masks, and returns the rows to sample. They last until clear().
  std::span<const OutputRecord> complete();
  void clear();

 private:
  struct Berth {
    Region logits;
    std::array<Region, Program::kStepsInFlight> masks;  // the device may still be reading the last step's
  };
  struct Question {
    MaskSource* source;
    int position;
  };

  const int vocabulary_;
  std::vector<Berth> berths_;
  std::vector<OutputRecord> records_;
  std::vector<Question> questions_;
  int side_ = 0;
};

}  // namespace scoria::vulkan
