// A gateway's knowledge of the workers, and its links to them. It lives on the gateway's loop.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>

#include "fleet/link.h"
#include "fleet/messages.h"

namespace scoria::fleet {

// Gets each answer to an order. If the link breaks first, it gets null instead of the last.
using AnswerHandler = std::function<void(Answer*)>;

// One run of a worker. All that it has announced is only its claim.
struct Peer {
  std::string name;
  std::string instance;
  uint64_t id = 0;  // by the name, and the same at every gateway
  Announcement announcement;
  Standing standing = Standing::unreachable;

  const OfferedModel* offer_of(const std::string& hash) const;
  // Its offer, if it can be given work on that model now.
  const OfferedModel* ready_offer_of(const std::string& hash) const;
  // Sequences: those of other gateways as last announced, and ours as they are now.
  int64_t load() const { return others_load + std::ssize(orders); }

  // The roster's own.
  std::optional<Opener> announcements;
  Time announced_at{0};
  std::optional<Link> link;
  std::string link_subject;  // of answers
  std::unordered_map<uint64_t, std::shared_ptr<AnswerHandler>> orders;
  int64_t others_load = 0;
  bool is_due_to_flush = false;
};
using PeerPtr = std::shared_ptr<Peer>;

std::string_view name_of(Standing standing);

struct RosterOptions {
  std::set<std::string> allowed_hashes;
  Time worker_timeout{0};
  Time stall_timeout{0};
};

class Roster {
 public:
  struct Hooks {
    std::function<void()> on_news;                                               // a worker has become ready
    std::function<void(const Peer&, const Announcement& next)> on_announcement;  // but for its first
    std::function<void(const Placement&)> on_placement;                          // by another gateway
  };

  Roster(Bus& bus, Loop& loop, const Secret& secret, RosterOptions options, Hooks hooks);

  const std::vector<PeerPtr>& peers() const { return peers_; }
  const std::set<std::string>& allowed_hashes() const { return options_.allowed_hashes; }

  // For a peer that has a link. It gives the order an id. The handler is never called from within this.
  void send(const PeerPtr& peer, Order& order, AnswerHandler handler);
  // Its handler hears no more.
  void cancel(const PeerPtr& peer, uint64_t order);

  // Gives no more work to any worker of that name, and tells the other gateways.
  void retire(const std::string& name, std::string_view reason);
  void share(const Placement& placement) { placements_.push_back(placement); }

  void on_heartbeat();
  void flush();
  void close_links();

 private:
  void take_announcement(const std::string& subject, const std::string& envelope);
  void take_answers(const std::string& subject, const std::string& envelope);
  void take_bulletin(const std::string& subject, const std::string& envelope);
  PeerPtr admit(std::string_view name, std::string_view instance);
  void forget(const PeerPtr& peer);
  Standing standing_of(const Peer& peer) const;
  void review(const PeerPtr& peer);
  void open_link(const PeerPtr& peer);
  void close_link(const PeerPtr& peer);
  void mark_for_flush(const PeerPtr& peer);
  void publish(const Bulletin& bulletin);
  void complain_once(std::string_view name, const std::string& complaint);

  Bus& bus_;
  Loop& loop_;
  const Secret secret_;
  const RosterOptions options_;
  const Hooks hooks_;
  const std::string name_;
  Sealer bulletins_;

  std::vector<PeerPtr> peers_;
  std::unordered_map<std::string, PeerPtr> by_subject_;  // of its announcements, and of its answers
  std::vector<PeerPtr> due_to_flush_;
  std::set<std::string> retired_;
  std::set<std::string, std::less<>> complained_about_;
  std::vector<Placement> placements_;
  uint64_t last_serial_ = 0;  // of links and orders
};

}  // namespace scoria::fleet
