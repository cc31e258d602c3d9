#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/output.h"
#include "hub/hub.h"

namespace scoria::cli {
namespace {

// The shortest id that --model and `rm` would take for this revision.
std::string id_of(const hub::CachedModel& model) {
  if (model.commit.empty()) return model.repository;
  for (const std::string& ref : model.refs) {
    if (ref == "main") return model.repository;
  }
  return model.repository + "@" + (model.refs.empty() ? model.commit : model.refs[0]);
}

void run(bool json) {
  std::vector<JsonValue> values;
  std::vector<std::vector<std::string>> rows = {{"MODEL", "COMMIT", "SIZE", "STATE"}};
  for (const hub::CachedModel& model : hub::list()) {
    values.push_back(JsonValue::object({{"id", id_of(model)},
                                        {"repository", model.repository},
                                        {"commit", model.commit.empty() ? JsonValue() : model.commit},
                                        {"refs", model.refs},
                                        {"path", model.folder.string()},
                                        {"bytes", model.bytes},
                                        {"complete", model.complete}}));
    rows.push_back({id_of(model), model.commit.substr(0, 7), readable_bytes(model.bytes),
                    model.complete ? "complete" : "incomplete"});
  }
  if (json) {
    JsonValue(values).print();
  } else if (values.empty()) {
    print_note("No models are downloaded; `scoria pull owner/name` gets one.");
  } else {
    print(table(rows));
  }
}

}  // namespace

Action define_list(Flags& flags) {
  const auto json = std::make_shared<bool>();
  flags.json(*json);
  return [json] { run(*json); };
}

}  // namespace scoria::cli
