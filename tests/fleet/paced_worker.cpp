// A worker on the CPU that takes only the steps which a test allows, and may lie about its model:
// paced_worker URL CREDENTIALS MODEL CLAIMED_MODEL. Each line of standard input allows that many more.
#include <iostream>

#include "fleet/worker.h"
#include "server/serving/model_pool.h"

namespace scoria::testing {
namespace {

using namespace std::chrono_literals;

std::atomic<int64_t> steps_allowed = 0;

void await_permission(const StepRecord& /*step*/) {
  while (steps_allowed <= 0) std::this_thread::sleep_for(5ms);
  --steps_allowed;
}

void work(const char* url, const char* file, const char* model, const char* claimed) {
  const EngineOptions options{.model = model, .device = "cpu", .threads = 1, .on_step = await_permission};
  server::ModelPool models({.models = {{{"paced"}, options}}}, nullptr);
  fleet::Offering offering = fleet::make_offering(*fleet::lease_now(models, models.find({})),
                                                  fleet::list_checkpoint({.model = claimed}));
  offering.offer.speed = 100;
  const fleet::Credentials credentials = fleet::read_credentials(file, fleet::Role::worker);
  const fleet::Worker worker(fleet::connect({url}, credentials), credentials, models, {offering});
  for (int64_t steps = 0; std::cin >> steps;) steps_allowed += steps;
  steps_allowed = std::numeric_limits<int64_t>::max();
}

}  // namespace
}  // namespace scoria::testing

int main(int count, char** arguments) try {
  if (count != 5) throw std::invalid_argument("expected URL CREDENTIALS MODEL CLAIMED_MODEL");
  scoria::testing::work(arguments[1], arguments[2], arguments[3], arguments[4]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
