// Envelopes, and links over a wire that a test carries by hand.
#include "fleet/link.h"

#include <gtest/gtest.h>

#include <random>

#include "fleet/messages.h"
#include "support/fuzz.h"

namespace scoria::fleet {
namespace {

const Secret kSecret = crypto::sha256(crypto::bytes_of("secret"));
constexpr Time kNow(0);

struct Wire final : Bus {
  std::vector<std::string> envelopes;
  size_t limit = 1000;

  void subscribe(const std::string&, Handler) override {}
  void publish(const std::string&, std::string_view bytes) override {
    EXPECT_LE(bytes.size(), limit);
    envelopes.emplace_back(bytes);
  }
  size_t max_payload() const override { return limit; }
  std::optional<Error> fatal_error() const override { return std::nullopt; }

  std::vector<std::string> deliver_to(Link& link) {
    std::vector<std::string> messages;
    for (const std::string& envelope : std::exchange(envelopes, {})) {
      std::ranges::move(link.receive(envelope, kNow), std::back_inserter(messages));
    }
    return messages;
  }
};

TEST(Envelope, OpensOnlyUnalteredOnceAndWhereItBelongs) {
  Sealer sealer(kSecret, "a");
  const std::string envelope = sealer.seal("private words");
  EXPECT_EQ(envelope.find("private"), std::string::npos);
  Opener opener(kSecret, "a");
  for (size_t bit = 0; bit < 8 * envelope.size(); ++bit) {
    std::string altered = envelope;
    altered[bit / 8] ^= 1 << bit % 8;
    EXPECT_FALSE(opener.open(altered)) << bit;
    EXPECT_FALSE(opener.open(envelope.substr(0, bit / 8)));
  }
  EXPECT_FALSE(Opener(kSecret, "b").open(envelope));
  EXPECT_FALSE(Opener(secret_of_worker(kSecret, "a"), "a").open(envelope));
  EXPECT_EQ(opener.open(envelope)->content, "private words");
  EXPECT_FALSE(opener.open(envelope));

  Sealer other(kSecret, "a");
  EXPECT_NE(other.seal("private words"), envelope);
  EXPECT_FALSE(opener.open(other.seal("of another stream")));
  EXPECT_FALSE(opener.open(sealer.seal(""))->follows_a_gap);
  sealer.seal("lost");
  EXPECT_TRUE(opener.open(sealer.seal(""))->follows_a_gap);
}

class Links : public ::testing::Test {
 protected:
  Link near{kSecret, "out", "back", kNow};
  Link far{kSecret, "back", "out", kNow};
  Wire out;
  Wire back;
};

TEST_F(Links, CarryMessagesOfAnySizeWithinTheWindow) {
  std::mt19937 random(1);
  std::vector<std::string> sent = {"", std::string(3 * Link::kWindowBytes, 'x')};
  for (int i = 0; i < 100; ++i) sent.emplace_back(random() % 3000, static_cast<char>(i));
  for (const std::string& message : sent) near.write(message);
  std::vector<std::string> received;
  for (int round = 0; round < 4; ++round) {
    near.flush(out);
    near.flush(out);
    EXPECT_LT(out.envelopes.size() * 880, Link::kWindowBytes + 880);  // 880 bytes of data fit in each
    std::ranges::move(out.deliver_to(far), std::back_inserter(received));
    far.flush(back);
    back.deliver_to(near);
  }
  EXPECT_TRUE(received == sent);
  EXPECT_FALSE(near.is_broken() || far.is_broken());
}

TEST_F(Links, BreakAtALossThatAPingReveals) {
  near.write("lost");
  near.flush(out);
  out.envelopes.clear();
  near.ping();
  near.flush(out);
  near.write("after the gap");
  near.flush(out);
  EXPECT_TRUE(out.deliver_to(far).empty());
  EXPECT_TRUE(far.is_broken());
  far.close(back);
  back.deliver_to(near);
  EXPECT_TRUE(near.is_broken());
}

TEST_F(Links, HideTheLengthOfAToken) {
  for (const char* text : {"", "a", " extraordinarily"}) {
    near.write(encode(Answer{1000, Event{.text = text, .token = 150'000, .position = 30'000}}));
    near.flush(out);
    EXPECT_EQ(out.envelopes.back().size(), out.envelopes[0].size());
  }
}

// As from a worker that has its own secret and nothing else to go by.
TEST(LinkFuzz, SurvivesAnyFrame) {
  const std::string samples[] = {std::string("\0\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x05\0\0\0hello", 25),
                                 std::string("\0\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\xFF\xFF\xFF\xFF", 20)};
  std::mt19937 random(2);
  int delivered = 0;
  for (int round = testing::fuzz_rounds(500); round > 0; --round) {
    Sealer sealer(kSecret, "in");
    Link link(kSecret, "out", "in", kNow);
    for (int frame = 0; frame < 3; ++frame) {
      delivered += link.receive(sealer.seal(testing::mutate(samples, random)), kNow).size();
    }
  }
  EXPECT_GT(delivered, 0);
  Link link(kSecret, "out", "in", kNow);
  link.receive(Sealer(kSecret, "in").seal(samples[1]), kNow);
  EXPECT_TRUE(link.is_broken()) << "a message over the limit";
}

}  // namespace
}  // namespace scoria::fleet
