#include "fleet/survey.h"

#include <algorithm>

#include "fleet/subjects.h"

namespace scoria::fleet {
namespace {

template <typename Message>
std::optional<Message> read(const Secret& secret, const std::string& subject, const std::string& envelope) {
  const std::optional<Opener::Opened> opened = Opener(secret, subject).open(envelope);
  try {
    return opened ? std::optional(decode<Message>(opened->content)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<SurveyedWorker> survey(Bus& bus, const Secret& secret, Time duration) {
  std::map<std::pair<std::string, std::string>, Announcement> heard;  // by name and instance
  std::map<std::string, Standing> opinions;
  const auto loop = std::make_shared<Loop>();
  loop->subscribe(
      bus, announcement_subject("*", "*"), [&](const std::string& subject, const std::string& bytes) {
        const std::vector<std::string_view> parts = parts_of(subject);
        if (parts.size() != 4 || !is_name(parts[2])) return;
        if (auto announcement = read<Announcement>(secret_of_worker(secret, parts[2]), subject, bytes)) {
          heard[{std::string(parts[2]), std::string(parts[3])}] = std::move(*announcement);
        }
      });
  loop->subscribe(bus, bulletin_subject("*"), [&](const std::string& subject, const std::string& bytes) {
    const Bulletin bulletin = read<Bulletin>(secret, subject, bytes).value_or(Bulletin());
    for (const auto& [instance, standing] : bulletin.opinions) {
      opinions[instance] = std::max(opinions[instance], standing);
    }
  });
  loop->start({.on_heartbeat = [] {}, .after_tasks = [] {}});
  std::this_thread::sleep_for(duration);
  loop->stop();

  std::vector<SurveyedWorker> workers;
  for (auto& [who, announcement] : heard) {
    if (announcement.has_left) continue;
    const Standing own = announcement.is_draining ? Standing::draining : Standing::ready;
    workers.push_back({who.first, std::max(own, opinions[who.second]), std::move(announcement.models)});
  }
  return workers;
}

}  // namespace scoria::fleet
