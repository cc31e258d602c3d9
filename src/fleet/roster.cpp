#include "fleet/roster.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/log.h"
#include "fleet/subjects.h"

namespace scoria::fleet {
namespace {

constexpr Time kForgetAfter = std::chrono::minutes(1);
// Several, for a restart that overlaps; few, so that one set of credentials cannot fill the roster.
constexpr int kMaxInstances = 4;
constexpr size_t kMaxModels = 256;
constexpr size_t kMaxComplaints = 1024;
constexpr int kMaxCount = 1 << 30;
constexpr double kSlowest = 1e-3;
constexpr double kFastest = 1e6;

// After this, no number in it can upset a sum or a comparison.
Announcement read_announcement(std::string_view bytes) {
  auto announcement = decode<Announcement>(bytes);
  if (announcement.models.size() > kMaxModels)
    fail(ErrorKind::network, "it offers over {} models", kMaxModels);
  for (OfferedModel& offer : announcement.models) {
    for (int* count :
         {&offer.context, &offer.seats, &offer.places, &offer.statistics.running, &offer.statistics.queued}) {
      *count = std::clamp(*count, 0, kMaxCount);
    }
    offer.speed = offer.speed > kSlowest ? std::min(offer.speed, kFastest) : kSlowest;
  }
  return announcement;
}

bool is_last(const Answer& answer) {
  const auto* event = std::get_if<Event>(&answer.body);
  return event != nullptr ? event->is_last() : !std::holds_alternative<Accepted>(answer.body);
}

bool keeps_a_link(Standing standing) {
  return standing == Standing::ready || standing == Standing::unreachable || standing == Standing::draining;
}

}  // namespace

const OfferedModel* Peer::offer_of(const std::string& hash) const {
  const auto offer = std::ranges::find(announcement.models, hash, &OfferedModel::hash);
  return offer == announcement.models.end() ? nullptr : &*offer;
}

const OfferedModel* Peer::ready_offer_of(const std::string& hash) const {
  const OfferedModel* offer = standing == Standing::ready ? offer_of(hash) : nullptr;
  return offer != nullptr && offer->health.healthy ? offer : nullptr;
}

std::string_view name_of(Standing standing) {
  constexpr std::array kNames = {"ready", "unreachable", "draining", "stalled", "refused", "retired"};
  return kNames.at(static_cast<size_t>(standing));
}

Roster::Roster(Bus& bus, Loop& loop, const Secret& secret, RosterOptions options, Hooks hooks)
    : bus_(bus),
      loop_(loop),
      secret_(secret),
      options_(std::move(options)),
      hooks_(std::move(hooks)),
      name_(fresh_name()),
      bulletins_(secret, bulletin_subject(name_)) {
  loop.subscribe(bus, answer_subject("*", name_ + ".*"), std::bind_front(&Roster::take_answers, this));
  loop.subscribe(bus, bulletin_subject("*"), std::bind_front(&Roster::take_bulletin, this));
  loop.subscribe(bus, announcement_subject("*", "*"), std::bind_front(&Roster::take_announcement, this));
}

void Roster::take_announcement(const std::string& subject, const std::string& envelope) {
  const std::vector<std::string_view> parts = parts_of(subject);
  if (parts.size() != 4 || !is_name(parts[2]) || !is_name(parts[3])) return;
  const std::string_view name = parts[2];
  const auto found = by_subject_.find(subject);
  const bool is_new = found == by_subject_.end();
  Opener opener = is_new ? Opener(secret_of_worker(secret_, name), subject) : *found->second->announcements;
  const std::optional<Opener::Opened> opened = opener.open(envelope);
  if (!opened) {
    if (is_new)
      complain_once(name, formatted("it is of another fleet, or not of wire version {}", kWireVersion));
    return;
  }
  Announcement announcement;
  try {
    announcement = read_announcement(opened->content);
  } catch (const Error& error) {
    complain_once(name, error.what());
    return;
  }

  const PeerPtr peer = is_new ? admit(name, parts[3]) : found->second;
  if (!is_new) hooks_.on_announcement(*peer, announcement);
  peer->announcements = opener;
  peer->announced_at = loop_.now();
  peer->announcement = std::move(announcement);
  int64_t load = 0;
  for (const OfferedModel& offer : peer->announcement.models) {
    load += int64_t{offer.statistics.running} + offer.statistics.queued;
  }
  peer->others_load = std::max<int64_t>(load - std::ssize(peer->orders), 0);
  if (peer->announcement.has_left) return forget(peer);
  review(peer);
  if (!peer->link && keeps_a_link(peer->standing)) open_link(peer);
}

void Roster::take_answers(const std::string& subject, const std::string& envelope) {
  const auto found = by_subject_.find(subject);
  if (found == by_subject_.end()) return;
  const PeerPtr peer = found->second;
  const std::vector<std::string> messages = peer->link->receive(envelope, loop_.now());
  mark_for_flush(peer);
  for (const std::string& message : messages) {
    Answer answer;
    try {
      answer = decode<Answer>(message);
    } catch (const Error& error) {
      complain_once(peer->name, error.what());
      return close_link(peer);
    }
    const auto order = peer->orders.find(answer.id);
    if (order == peer->orders.end()) continue;
    const std::shared_ptr<AnswerHandler> handler = order->second;
    if (is_last(answer)) peer->orders.erase(order);
    (*handler)(&answer);
  }
  if (peer->link && peer->link->is_broken()) close_link(peer);
  if (peer->standing == Standing::unreachable) review(peer);
}

// An old one, played again, can only repeat a retirement or misplace a conversation.
void Roster::take_bulletin(const std::string& subject, const std::string& envelope) {
  const std::optional<Opener::Opened> opened = Opener(secret_, subject).open(envelope);
  if (!opened) return;
  try {
    const auto bulletin = decode<Bulletin>(opened->content);
    for (const std::string& name : bulletin.retired) retire(name, "another gateway has retired it");
    for (const Placement& placement : bulletin.placements) hooks_.on_placement(placement);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): gateways do not depend on each other
  }
}

PeerPtr Roster::admit(std::string_view name, std::string_view instance) {
  std::vector<PeerPtr> namesakes;
  std::ranges::copy_if(peers_, std::back_inserter(namesakes),
                       [&](const PeerPtr& p) { return p->name == name; });
  if (namesakes.size() >= kMaxInstances) forget(std::ranges::min(namesakes, {}, &Peer::announced_at));

  const auto peer = std::make_shared<Peer>(std::string(name), std::string(instance));
  std::memcpy(&peer->id, crypto::sha256(crypto::bytes_of(name)).data(), sizeof peer->id);
  by_subject_[announcement_subject(name, instance)] = peer;
  return peers_.emplace_back(peer);
}

void Roster::forget(const PeerPtr& peer) {
  close_link(peer);
  by_subject_.erase(announcement_subject(peer->name, peer->instance));
  std::erase(peers_, peer);
}

Standing Roster::standing_of(const Peer& peer) const {
  const auto is_allowed = [&](const OfferedModel& offer) {
    return options_.allowed_hashes.contains(offer.hash);
  };
  const auto is_stalled = [&](const OfferedModel& offer) {
    return offer.health.step_seconds > std::chrono::duration<double>(options_.stall_timeout).count();
  };
  if (retired_.contains(peer.name)) return Standing::retired;
  if (std::ranges::none_of(peer.announcement.models, is_allowed)) return Standing::refused;
  if (std::ranges::any_of(peer.announcement.models, is_stalled)) return Standing::stalled;
  if (!peer.link || !peer.link->has_heard()) return Standing::unreachable;
  return peer.announcement.is_draining ? Standing::draining : Standing::ready;
}

void Roster::review(const PeerPtr& peer) {
  const Standing standing = standing_of(*peer);
  if (std::exchange(peer->standing, standing) == standing) return;
  if (standing == Standing::refused) complain_once(peer->name, "none of its models has an allowed hash");
  if (standing == Standing::stalled) warn(formatted("the worker {} has stalled", peer->name));
  if (!keeps_a_link(standing)) close_link(peer);
  if (standing == Standing::ready) hooks_.on_news();
}

void Roster::open_link(const PeerPtr& peer) {
  const std::string link = formatted("{}.{}", name_, ++last_serial_);
  peer->link_subject = answer_subject(peer->name, link);
  peer->link.emplace(secret_of_worker(secret_, peer->name), order_subject(peer->name, peer->instance, link),
                     peer->link_subject, loop_.now());
  by_subject_[peer->link_subject] = peer;
  mark_for_flush(peer);
}

void Roster::close_link(const PeerPtr& peer) {
  if (!peer->link) return;
  peer->link->close(bus_);
  peer->link.reset();
  by_subject_.erase(peer->link_subject);
  peer->standing = standing_of(*peer);
  // The oldest first. A handler may cancel others.
  std::set<uint64_t> orders;
  for (const auto& [id, handler] : peer->orders) orders.insert(id);
  for (const uint64_t id : orders) {
    if (const auto order = peer->orders.extract(id)) (*order.mapped())(nullptr);
  }
}

void Roster::close_links() {
  for (const PeerPtr& peer : peers_) close_link(peer);
}

void Roster::send(const PeerPtr& peer, Order& order, AnswerHandler handler) {
  order.id = ++last_serial_;
  const std::string message = encode(order);
  if (message.size() > kMaxMessageBytes) {
    fail(ErrorKind::invalid_argument, "the request comes to {} bytes; a fleet takes {}", message.size(),
         kMaxMessageBytes);
  }
  peer->link->write(message);
  peer->orders[order.id] = std::make_shared<AnswerHandler>(std::move(handler));
  mark_for_flush(peer);
}

void Roster::cancel(const PeerPtr& peer, uint64_t order) {
  if (peer->orders.erase(order) == 0 || !peer->link) return;
  peer->link->write(encode(Order{order, Cancel()}));
  mark_for_flush(peer);
}

void Roster::retire(const std::string& name, std::string_view reason) {
  if (!is_name(name) || !retired_.insert(name).second) return;
  warn(formatted("retired the worker {}: {}", name, reason));
  for (const PeerPtr& peer : peers_) review(peer);
  publish({.retired = {name}});
}

void Roster::on_heartbeat() {
  Bulletin bulletin{.retired = {retired_.begin(), retired_.end()}};
  for (const PeerPtr& peer : std::vector(peers_)) {
    if (peer->link && loop_.now() - peer->link->heard_at() > options_.worker_timeout) {
      if (peer->link->has_heard()) warn(formatted("the worker {} has gone silent", peer->name));
      close_link(peer);
    }
    if (peer->link) {
      peer->link->ping();
      mark_for_flush(peer);
    } else if (loop_.now() - peer->announced_at > kForgetAfter) {
      forget(peer);
    }
    if (peer->standing != Standing::ready) bulletin.opinions.push_back({peer->instance, peer->standing});
  }
  publish(bulletin);
}

void Roster::mark_for_flush(const PeerPtr& peer) {
  if (!std::exchange(peer->is_due_to_flush, true)) due_to_flush_.push_back(peer);
}

void Roster::flush() {
  for (const PeerPtr& peer : due_to_flush_) {
    peer->is_due_to_flush = false;
    if (peer->link) peer->link->flush(bus_);
  }
  due_to_flush_.clear();
  if (!placements_.empty()) publish({.placements = std::exchange(placements_, {})});
}

void Roster::publish(const Bulletin& bulletin) {
  bus_.publish(bulletins_.subject(), bulletins_.seal(encode(bulletin)));
}

void Roster::complain_once(std::string_view name, const std::string& complaint) {
  if (complained_about_.size() >= kMaxComplaints || !complained_about_.emplace(name).second) return;
  warn(formatted("cannot use the worker {}: {}", name, complaint));
}

}  // namespace scoria::fleet
