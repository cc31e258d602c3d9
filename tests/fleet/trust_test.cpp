// Workers that are not what they say.
#include "base/error.h"
#include "fleet/fixture.h"
#include "fleet/subjects.h"

namespace scoria::testing {
namespace {

using namespace std::chrono_literals;

class Trust : public FleetTest {
 protected:
  // It runs another model under the allowed hash.
  Machine& add_impostor() {
    Machine& machine = add_machine("impostor");
    machine.is_real = true;
    machine.engine = other.options();
    machine.lie = [this](fleet::Offering& offering) {
      offering.offer.hash = gateway.models[0].hash;
      offering.description.files = fleet::list_checkpoint(model.options());
      if (are_unlike) offering.offer.origin.numerics = "unlike any other";
    };
    return machine;
  }

  void join_honest(const std::string& name) {
    Machine& machine = add_machine(name);
    machine.is_real = true;
    machine.lie = [this, name](fleet::Offering& offering) {
      if (are_unlike) offering.offer.origin.numerics = name;
    };
    join(machine);
  }

  double checks(std::string_view result) const {
    return metric(formatted(R"(fleet_spot_checks_total{{result="{}"}})", result));
  }

  // And waits for its check.
  void ask() {
    EXPECT_EQ(post(kText, request_for(24)).status, 200);
    ++asked;
    EXPECT_TRUE(eventually([&] {
      return checks("passed") + checks("failed") + checks("undecided") + checks("skipped") == asked;
    }));
  }

  const TinyModel other{"lfm2"};
  bool are_unlike = false;
  int asked = 0;
};

TEST_F(Trust, AHashThatIsUnlistedOrMissingGetsNoWork) {
  gateway.patience = 0s;
  start_gateway();
  Machine& unlisted = add_machine("unlisted");
  unlisted.engine = other.options();
  Machine& silent = add_machine("silent");
  silent.lie = [](fleet::Offering& offering) { offering.offer.hash.clear(); };
  for (Machine& machine : machines) switch_on(machine);
  ASSERT_TRUE(has_workers("refused", 2));
  json(kText, request_for(5), 503);
  join("honest");
  for (int i = 0; i < 8; ++i) EXPECT_EQ(post(kText, request_for(5)).status, 200);
  EXPECT_EQ(unlisted.statistics().requests + silent.statistics().requests, 0);
}

TEST_F(Trust, ATemplateThatIsNotTheCheckpointsIsNeverUsed) {
  start_gateway();
  const auto is_template = [](const fleet::CheckpointFile& file) {
    return file.digest.name.ends_with(".jinja");
  };
  add_machine("edits").lie = [=](fleet::Offering& offering) {
    std::ranges::find_if(offering.description.files, is_template)->content[0] = 'x';
  };
  add_machine("omits").lie = [=](fleet::Offering& offering) {
    std::erase_if(offering.description.files, is_template);
  };
  for (Machine& machine : machines) switch_on(machine);
  ASSERT_TRUE(has_workers("retired", 2));
  join("honest");
  const Field tokens = json("/tokenize", R"({"messages": [{"role": "user", "content": "a"}]})");
  EXPECT_EQ(json("/detokenize", tokens.as_json())["prompt"].string(), "<s>user:a<|end|>bot:");
}

TEST_F(Trust, AWorkerCannotSpeakUnderAnothersName) {
  start_gateway();
  const std::string announcement =
      fleet::encode(fleet::Announcement{.models = {{.hash = gateway.models[0].hash, .context = 64}}});
  const std::unique_ptr<fleet::Bus> bus = broker.connect();
  for (const char* claimed : {"victim", "own"}) {
    fleet::Sealer sealer(credentials_of("own").secret, fleet::announcement_subject(claimed, "1"));
    bus->publish(sealer.subject(), sealer.seal(announcement));
  }
  EXPECT_TRUE(has_workers("unreachable", 1));
  EXPECT_FALSE(contains(get("/metrics").body, "victim"));
}

TEST_F(Trust, EventsThatNoEngineWouldSendReachNoClient) {
  const std::string expected = answer_alone(request_for(8));
  start_gateway();
  join("honest").worker.reset();
  ASSERT_TRUE(has_workers("ready", 0));

  // It answers every Run with a token that lacks the score which was asked for.
  const std::unique_ptr<fleet::Bus> bus = broker.connect();
  const fleet::Secret secret = credentials_of("rogue").secret;
  const auto loop = std::make_shared<fleet::Loop>();
  std::optional<fleet::Link> link;
  fleet::Sealer announcer(secret, fleet::announcement_subject("rogue", "1"));
  loop->subscribe(*bus, fleet::order_subject("rogue", "1", "*.*"),
                  [&](const auto& subject, const auto& bytes) {
                    const std::string name = subject.substr(fleet::order_subject("rogue", "1", "").size());
                    if (!link)
                      link.emplace(secret, fleet::answer_subject("rogue", name), subject, loop->now());
                    for (const std::string& message : link->receive(bytes, loop->now())) {
                      const uint64_t id = fleet::decode<fleet::Order>(message).id;
                      link->write(fleet::encode(fleet::Answer{id, fleet::Accepted()}));
                      link->write(fleet::encode(fleet::Answer{id, Event{.text = "forged"}}));
                    }
                    link->flush(*bus);
                  });
  loop->start({[] {}, [] {}});
  const fleet::Announcement announcement{.models = {{.hash = gateway.models[0].hash, .context = 2048}}};
  bus->publish(announcer.subject(), announcer.seal(fleet::encode(announcement)));
  EXPECT_TRUE(has_workers("ready", 1));
  RawClient client(server->port(), raw_post(kText, request_for(8), "Connection: close\r\n"));
  client.read_until("200 OK");
  broker.lose([](const std::string& subject) { return contains(subject, "order.rogue"); });
  switch_on(add_machine("relief"));
  loop->stop();
  if (link) link->close(*bus);
  EXPECT_EQ(choices_in(client.read_all()), expected);
}

class SpotCheck : public Trust, public ::testing::WithParamInterface<bool> {
 protected:
  SpotCheck() {
    are_unlike = GetParam();
    gateway.spot_checks.share = 1;
    start_gateway();
  }
};

TEST_P(SpotCheck, HonestWorkersPass) {
  join_honest("first");
  ask();
  EXPECT_EQ(checks("skipped"), 1);
  join_honest("second");
  ask();
  ask();
  EXPECT_EQ(checks("passed"), 2);
}

TEST_P(SpotCheck, OneWordAgainstAnotherRetiresNobodyAndTwoRetireTheImpostor) {
  join(add_impostor());
  join_honest("first");
  ask();
  EXPECT_EQ(checks("undecided"), 1);
  EXPECT_TRUE(has_workers("ready", 2));

  join_honest("second");
  while (checks("failed") == 0 && asked < 60) ask();
  ASSERT_TRUE(has_workers("retired", 1));
  const int64_t served = machines[0].statistics().requests;
  const double passed = checks("passed");
  for (int i = 0; i < 3; ++i) ask();
  EXPECT_EQ(checks("passed"), passed + 3);
  EXPECT_EQ(machines[0].statistics().requests, served);

  // A gateway that starts later hears of it.
  const fleet::Gateway later(broker.connect(), credentials_of({}), gateway, nullptr);
  EXPECT_TRUE(eventually([&] {
    server::MetricsPage page;
    later.add_metrics(page);
    return contains(page.text(), "{state=\"retired\"} 1\n");
  }));
}

INSTANTIATE_TEST_SUITE_P(AlikeOrNot, SpotCheck, ::testing::Bool());

}  // namespace
}  // namespace scoria::testing
