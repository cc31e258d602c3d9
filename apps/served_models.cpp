#include "apps/served_models.h"

#include <algorithm>

#include "base/error.h"
#include "base/text_file.h"
#include "server/json/field.h"

namespace scoria::cli {
namespace {

using server::Field;

constexpr int kConfigVersion = 1;
constexpr int64_t kMaxConfigBytes = 1 << 20;
constexpr int kDefaultBatch = 64;
constexpr int kMaxBatch = 1024;
constexpr int kMaxQueue = 1 << 20;
constexpr int kMaxSeconds = 1 << 30;
constexpr int kDefaultIdleSeconds = 900;

struct Entry {
  ServedModelFlags flags;
  std::string name;  // the model as it was written
  std::vector<std::string> aliases;
};

// "--max-batch" and "--reproducible,!--no-reproducible" give max_batch and reproducible.
std::string key_of(const Flag& flag) {
  std::string key = flag.names.substr(0, flag.names.find(',')).substr(2);
  std::ranges::replace(key, '-', '_');
  return key;
}

Entry read_entry(const Field& object, const ServedModelFlags& defaults, const std::filesystem::path& folder) {
  Entry entry{.flags = defaults, .name = object["model"].required_string()};
  const auto beside_config = [&](const std::string& name) {
    std::error_code absent;
    return !name.empty() && std::filesystem::exists(folder / name, absent) ? (folder / name).string() : name;
  };
  entry.flags.model.model = beside_config(entry.name);
  for (size_t i = 0; i < object["aliases"].size(); ++i) {
    entry.aliases.push_back(object["aliases"].at(i).required_string());
  }

  Flags flags;
  entry.flags.define(flags);
  flags.bytes("--memory", entry.flags.model.engine.memory_bytes, "");
  for (const auto& [key, value] : object.members()) {
    // A script that failed to fill in a hash must not turn the check off.
    if (key == "model" || key == "aliases" || (!value && key != "expect_hash")) continue;
    const auto flag = std::ranges::find(flags.all(), key, key_of);
    if (flag == flags.all().end()) {
      std::string known = "model, aliases";
      for (const Flag& other : flags.all()) known += ", " + key_of(other);
      fail(ErrorKind::invalid_argument, "a model has the key {}; expected one of {}", printable(key), known);
    }
    flag->read(value.is_string() ? value.required_string() : value.as_json());
  }
  if (object["draft_model"]) entry.flags.model.draft_model = beside_config(entry.flags.model.draft_model);
  return entry;
}

std::vector<Entry> read_config(const std::filesystem::path& path, const ServedModelFlags& defaults) {
  const std::string text = read_text_file(path, kMaxConfigBytes);
  try {
    const Field config = Field::parse(text, "its content");
    if (config["version"].integer() != kConfigVersion)
      config["version"].reject(std::to_string(kConfigVersion));
    for (const auto& [key, value] : config.members()) {
      if (key == "version" || key == "models") continue;
      fail(ErrorKind::invalid_argument, "it has the key {}; expected version and models", printable(key));
    }
    const Field models = config["models"];
    if (models.size() == 0) models.reject("an array of at least one model");
    std::vector<Entry> entries;
    entries.reserve(models.size());
    for (size_t i = 0; i < models.size(); ++i)
      entries.push_back(read_entry(models.at(i), defaults, path.parent_path()));
    return entries;
  } catch (const Error& error) {
    fail(ErrorKind::invalid_argument, "{}: {}", printable(path.string()), error.what());
  }
}

void add_alias(std::vector<Entry>& entries, const std::string& alias) {
  const size_t equals = alias.find('=');
  const auto entry = equals == std::string::npos
                         ? entries.begin()
                         : std::ranges::find(entries, alias.substr(equals + 1), &Entry::name);
  if (entry == entries.end() || equals == 0 || alias.empty()) {
    fail(ErrorKind::invalid_argument,
         "--alias got {}; expected NAME, or NAME=MODEL for a model that is served", printable(alias));
  }
  entry->aliases.push_back(alias.substr(0, equals));
}

}  // namespace

void ServedModelFlags::define(Flags& flags) {
  model.define_engine(flags);
  model.define_disk_cache(flags);
  EngineOptions& engine = model.engine;
  flags.number("--max-batch", engine.max_batch, 1, kMaxBatch, "Requests that run at once (default 64)");
  flags.number("--max-queue", engine.max_queue, 0, kMaxQueue,
               "Requests that wait beyond those (default 256)");
  flags.toggle("--prefix-cache,!--no-prefix-cache", engine.prefix_cache, "Reuse shared prompts (default on)");
  flags.toggle("--reproducible,!--no-reproducible", engine.reproducible,
               "Keep the cache from changing any answer (default on)");
  flags.number("--idle-unload", idle_unload_seconds, 0, kMaxSeconds,
               "Seconds until an unused model is unloaded; 0 is never (default 900, or 0 with one model)");
}

void ServedModels::define(Flags& flags) {
  flags.list("--model", "MODEL", models, "A folder, or a hub id: owner/name[@revision]");
  flags.list("--alias", "NAME[=MODEL]", aliases, "What clients call MODEL, by default the first");
  flags.text("--config", "FILE", config, "A JSON file that lists models, each with its own settings");
  defaults.model.engine.max_batch = kDefaultBatch;
  defaults.define(flags);
  flags.bytes("--memory", memory_bytes,
              "For all the models on a device, such as 24GB (default: 90% of what is free)");
}

server::PoolOptions ServedModels::resolve() const {
  std::vector<Entry> entries;
  for (const std::string& model : models) entries.emplace_back(defaults, model).flags.model.model = model;
  if (config) std::ranges::move(read_config(*config, defaults), std::back_inserter(entries));
  if (entries.empty()) {
    fail(ErrorKind::invalid_argument, "--model is required, or --config; see --help");
  }
  for (const std::string& alias : aliases) add_alias(entries, alias);

  std::vector<server::ModelSpec> specs;
  for (const Entry& entry : entries) {
    server::ModelSpec& spec = specs.emplace_back(
        entry.aliases.empty() ? std::vector{entry.name} : entry.aliases, entry.flags.model.resolve());
    const int idle = entry.flags.idle_unload_seconds.value_or(entries.size() > 1 ? kDefaultIdleSeconds : 0);
    if (idle > 0) spec.idle_unload = std::chrono::seconds(idle);
  }
  return {.models = std::move(specs), .memory_bytes = memory_bytes};
}

}  // namespace scoria::cli
