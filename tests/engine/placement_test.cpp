// How one budget is divided, for models of real sizes.
#include "engine/placement.h"

#include <gtest/gtest.h>

#include "engine/hash_device.h"

namespace scoria::engine {
namespace {

constexpr int64_t kMegabyte = 1'000'000;
constexpr int64_t kGigabyte = 1'000 * kMegabyte;

struct Shape {
  int window;
  MemoryEstimate bytes;
};

constexpr Shape kQwen27b = {
    0, {.weight_bytes = 29 * kGigabyte, .page_bytes = 32 * 65'536, .state_bytes = 157 * kMegabyte}};
constexpr Shape kGemma26b = {
    1024, {.weight_bytes = 15 * kGigabyte, .page_bytes = 32 * 20'480, .window_page_bytes = 32 * 204'800}};
constexpr Shape kNoFullLayer = {
    100, {.weight_bytes = kGigabyte, .window_page_bytes = kMegabyte, .state_bytes = 20 * kMegabyte}};

Placement place_on(int64_t device_bytes, const Shape& shape, const EngineOptions& options = {}) {
  Model model;
  model.context_length = 262'144;
  model.graph.states = {{.heads = 1, .head_size = 64, .window = shape.window}};
  if (shape.bytes.state_bytes > 0) model.graph.recurrent_states = {{1}};
  return place(
      model, options,
      testing::make_backend({.preferred_rows = 4096, .estimate = shape.bytes, .memory_bytes = device_bytes}));
}

TEST(Placement, AllPoolsTogetherStayWithinTheLimit) {
  for (const Shape& shape : {kQwen27b, kGemma26b, kNoFullLayer}) {
    for (int64_t room = 2 * kGigabyte; room < 200 * kGigabyte; room += room / 3) {
      const int64_t limit = shape.bytes.weight_bytes + room;
      const Placement placement = place_on(1000 * kGigabyte, shape, {.memory_bytes = limit});
      const Capacity& capacity = placement.scheduling.capacity;
      const MemoryBudget& memory = placement.memory;
      ASSERT_TRUE(memory.fits());
      EXPECT_EQ(memory.kv_bytes, capacity.pages * shape.bytes.page_bytes +
                                     capacity.window_pages * shape.bytes.window_page_bytes +
                                     capacity.states * shape.bytes.state_bytes);
      EXPECT_LE(memory.kv_bytes, room);
      EXPECT_GE(memory.seats, 3) << "two requests and a snapshot, in " << room;
      EXPECT_EQ(Scheduler(placement.scheduling).counters().running, 0) << "it takes these sizes";
    }
  }
}

TEST(Placement, ALoneRequestWithoutACacheGetsNoSnapshots) {
  const EngineOptions options = {.max_context = 4224, .max_batch = 1, .prefix_cache = false};
  EXPECT_EQ(place_on(80 * kGigabyte, kQwen27b, options).memory.kv_bytes, 4224 * 65'536 + 157 * kMegabyte);
  EXPECT_EQ(place_on(80 * kGigabyte, kGemma26b, options).memory.kv_bytes, 4224 * (20'480 + 204'800));
}

TEST(Placement, ALargeDeviceSeatsAFullBatchAndItsSnapshots) {
  for (const Shape& shape : {kQwen27b, kGemma26b}) {
    const MemoryBudget memory = place_on(96 * kGigabyte, shape).memory;
    EXPECT_EQ(memory.context, 262'144);
    EXPECT_EQ(memory.seats, 3 * 32);
  }
}

TEST(Placement, TheContextMakesWayForSeatsUnlessItWasChosen) {
  const int64_t room = 17'600 * kMegabyte;  // for the model's whole context and two seats
  EngineOptions options = {.memory_bytes = kQwen27b.bytes.weight_bytes + room};
  const MemoryBudget shrunk = place_on(80 * kGigabyte, kQwen27b, options).memory;
  EXPECT_EQ(shrunk.seats, 8);
  EXPECT_EQ(shrunk.context, (room - 8 * kQwen27b.bytes.state_bytes) / kQwen27b.bytes.page_bytes * 32);

  options.max_context = 262'144;
  const MemoryBudget chosen = place_on(80 * kGigabyte, kQwen27b, options).memory;
  EXPECT_EQ(chosen.seats, 2);
  EXPECT_TRUE(chosen.fits());
  *options.memory_bytes -= 157 * kMegabyte;
  EXPECT_FALSE(place_on(80 * kGigabyte, kQwen27b, options).memory.fits());
}

}  // namespace
}  // namespace scoria::engine
