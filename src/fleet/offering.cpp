#include "fleet/offering.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <future>

#include "base/error.h"
#include "engine/identity.h"
#include "engine/text_codec.h"

namespace scoria::fleet {
namespace {

constexpr int64_t kMaxFileBytes = 128 << 20;
constexpr int kTimedTokens = 16;

bool has_content(const std::string& name) {
  return name.ends_with(".json") || name.ends_with(".jinja");
}

// Loaders read files, and this one is on no disk.
std::shared_ptr<const InputFile> file_in_memory(const std::string& content) {
  const int descriptor = ::memfd_create("scoria", MFD_CLOEXEC);
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { ::close(descriptor); });
  if (descriptor < 0 || ::write(descriptor, content.data(), content.size()) != std::ssize(content)) {
    fail(ErrorKind::io, "cannot keep a file in memory: {}", std::generic_category().message(errno));
  }
  return std::make_shared<InputFile>(formatted("/proc/self/fd/{}", descriptor));
}

}  // namespace

std::vector<CheckpointFile> list_checkpoint(const EngineOptions& options) {
  std::map<const InputFile*, crypto::Digest> digests;
  const HashedCheckpoint checkpoint = identify_checkpoint(
      options.model, engine::hash_options(options),
      [&](const InputFile& file, const auto& compute) { return digests[&file] = compute(); });
  std::vector<CheckpointFile> files;
  for (const auto& [name, file] : *checkpoint.folder.pinned()) {
    files.push_back({.digest = {name, file->size(), digests.at(file.get())},
                     .content = has_content(name) ? read_file(*file, kMaxFileBytes) : ""});
  }
  return files;
}

std::string hash_of(const std::vector<CheckpointFile>& files) {
  std::vector<FileDigest> digests;
  digests.reserve(files.size());
  for (const CheckpointFile& file : files) digests.push_back(file.digest);
  return hash_of_files(digests);
}

server::LeasePtr lease_now(server::Models& models, const server::ServedModel& model) {
  const auto promise = std::make_shared<std::promise<server::LeasePtr>>();
  if (const std::optional<Error> error = models.fatal_error()) throw Error(*error);
  models.acquire(model,
                 {.is_abandoned = [] { return false; },
                  .on_ready = [promise](server::LeasePtr lease) { promise->set_value(std::move(lease)); },
                  .on_failure =
                      [promise](const server::Failure& failure) {
                        promise->set_exception(std::make_exception_ptr(server::Refusal(failure)));
                      }});
  return promise->get_future().get();
}

Offering make_offering(const server::Lease& lease, std::vector<CheckpointFile> files) {
  const EngineInfo& info = lease.engine.info();
  const EngineOptions& options = lease.model.plan.engine;
  return {.offer = {.name = lease.model.name(),
                    .hash = hash_of(files),
                    .origin = server::origin_of(info, options.reproducible),
                    .context = info.memory.context,
                    .seats = info.memory.max_batch,
                    .places = info.memory.max_batch + options.max_queue,
                    .max_image_tokens = info.model.max_image_tokens},
          .description = {info.model, std::move(files)}};
}

double measure_speed(Engine& engine) {
  const Request request{.prompt = TokenPrompt{{0}}, .max_tokens = kTimedTokens, .ignore_end_tokens = true};
  double speed = 0;
  for (int trial = 0; trial < 2; ++trial) {  // the first also warms up
    const Outcome outcome = engine.generate(request).outcome;
    speed = std::max(speed,
                     outcome.usage.generated_tokens / (outcome.timings.finished - outcome.timings.started));
  }
  return speed;
}

bool is_genuine(const std::vector<CheckpointFile>& files, const std::string& hash) {
  return hash_of(files) == hash && std::ranges::all_of(files, [](const CheckpointFile& file) {
           return !has_content(file.digest.name) || (std::ssize(file.content) == file.digest.size &&
                                                     digest_of_content(file.content) == file.digest.digest);
         });
}

std::shared_ptr<const engine::TextCodec> open_codec(const std::vector<CheckpointFile>& files) {
  Folder::Files pinned;
  for (const CheckpointFile& file : files) {
    if (has_content(file.digest.name)) pinned[file.digest.name] = file_in_memory(file.content);
  }
  if (!pinned.contains("tokenizer.json")) return std::make_shared<engine::TextCodec>();
  return std::make_shared<engine::TextCodec>(Folder("the checkpoint", std::move(pinned)));
}

}  // namespace scoria::fleet
