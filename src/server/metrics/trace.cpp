#include "server/metrics/trace.h"

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "server/json/writer.h"

namespace scoria::server {
namespace {

// Two steps may be in flight, and slices on one track must not overlap.
constexpr int kLoadTrack = 1;
constexpr int kStepTracks[] = {2, 3};

JsonWriter& begin_event(JsonWriter& json, const char* phase, std::string_view name, int model, int track) {
  return json.object().member("ph", phase).member("name", name).member("pid", model + 1).member("tid", track);
}

}  // namespace

Trace::Trace(const std::filesystem::path& path) : file_(std::fopen(path.c_str(), "we")) {
  if (file_ == nullptr) {
    const std::string cause = std::generic_category().message(errno);
    fail(ErrorKind::io, "cannot write the trace {}: {}", printable(path.string()), cause);
  }
  thread_ = std::thread([this] { write_until_closed(); });
}

Trace::~Trace() {
  {
    const std::lock_guard lock(mutex_);
    unwritten_ += "\n]\n";
    is_closing_ = true;
  }
  closing_.notify_one();
  thread_.join();
  std::fclose(file_);
}

void Trace::write_until_closed() {
  bool has_failed = false;
  for (bool is_last = false; !is_last;) {
    std::unique_lock lock(mutex_);
    is_last = closing_.wait_for(lock, std::chrono::seconds(1), [&] { return is_closing_; });
    const std::string text = std::exchange(unwritten_, {});
    lock.unlock();
    if (has_failed) continue;
    has_failed = std::fwrite(text.data(), 1, text.size(), file_) != text.size() || std::fflush(file_) != 0;
    if (has_failed) warn("the trace ends here: " + std::generic_category().message(errno));
  }
}

double Trace::microseconds(TimePoint time) const {
  return std::chrono::duration<double, std::micro>(time - origin_).count();
}

void Trace::append(const std::string& event) {
  const std::lock_guard lock(mutex_);
  unwritten_ += events_++ > 0 ? ",\n" : "\n";
  unwritten_ += event;
}

void Trace::name_model(int model, std::string_view name) {
  const auto give_name = [&](const char* what, int track, std::string_view text) {
    std::string event;
    JsonWriter json(event);
    begin_event(json, "M", what, model, track).object("args").member("name", text).end_all();
    append(event);
  };
  give_name("process_name", kLoadTrack, name);
  give_name("thread_name", kLoadTrack, "loads");
  give_name("thread_name", kStepTracks[0], "even steps");
  give_name("thread_name", kStepTracks[1], "odd steps");
}

void Trace::record_load(int model, TimePoint start, TimePoint end) {
  std::string event;
  JsonWriter json(event);
  begin_event(json, "X", "load", model, kLoadTrack).member("ts", microseconds(start));
  json.member("dur", microseconds(end) - microseconds(start)).end_all();
  append(event);
}

void Trace::record_step(int model, const StepRecord& step) {
  std::string event;
  JsonWriter json(event);
  begin_event(json, "X", "step", model, kStepTracks[step.index % 2])
      .member("ts", microseconds(step.submitted));
  json.member("dur", microseconds(step.finished) - microseconds(step.submitted));
  json.object("args").member("sequences", step.sequences).member("prompt_rows", step.prompt_rows);
  json.member("generated_rows", step.generated_rows).end_all();
  append(event);
}

void Trace::record_request(int model, TimePoint submitted, const Outcome& outcome, std::string_view ending) {
  std::unique_lock lock(mutex_);
  const int64_t id = requests_++;
  lock.unlock();
  const auto mark = [&](const char* phase, std::string_view name, double seconds) {
    std::string event;
    JsonWriter json(event);
    begin_event(json, phase, name, model, kLoadTrack).member("cat", "request").member("id", id);
    json.member("ts", microseconds(submitted) + 1e6 * seconds);
    if (name == "request" && *phase == 'b') {
      const Usage& usage = outcome.usage;
      json.object("args").member("ending", ending).member("prompt_tokens", usage.prompt_tokens);
      json.member("cached_tokens", usage.cached_tokens).member("generated_tokens", usage.generated_tokens);
    }
    json.end_all();
    append(event);
  };
  const auto span = [&](std::string_view name, double start, double end) {
    if (end <= start) return;
    mark("b", name, start);
    mark("e", name, end);
  };
  const auto [started, first_token, finished] = outcome.timings;
  const auto or_finished = [&](double seconds) { return seconds > 0 ? seconds : outcome.timings.finished; };
  mark("b", "request", 0);
  span("queued", 0, or_finished(started));
  span("prefill", or_finished(started), or_finished(first_token));
  span("decode", or_finished(first_token), finished);
  mark("e", "request", finished);
}

}  // namespace scoria::server
