#include <gtest/gtest.h>

#include <boost/pfr/core.hpp>
#include <random>

#include "base/error.h"
#include "fleet/messages.h"
#include "support/fuzz.h"

namespace scoria::fleet {
namespace {

// Gives every member, however deep, a value that is not its default, and spells out all that it meets.
class Walker {
 public:
  Walker(bool fills, unsigned seed) : fills_(fills), random_(seed) {}

  std::string text;

  template <typename Value>
  void visit(Value& value) {
    if constexpr (std::same_as<Value, bool>) {
      if (fills_) value = !value;
      text += value ? "true " : "false ";
    } else if constexpr (std::is_arithmetic_v<Value>) {
      if (fills_) value = static_cast<Value>(static_cast<int64_t>(random_()) >> random_() % 64);
      text += std::to_string(value) + " ";
    } else if constexpr (std::is_enum_v<Value>) {
      if (fills_) value = static_cast<Value>(value == Value{1} ? 0 : 1);
      text += std::to_string(static_cast<int>(value)) + " ";
    } else {
      boost::pfr::for_each_field(value, [this](auto& member) { this->visit(member); });
    }
  }
  void visit(std::string& value) {
    if (fills_) value = std::string("\0\xFF", 2) + std::to_string(random_());
    text += value + " ";
  }
  void visit(crypto::Digest& value) {
    if (fills_) value = crypto::sha256(crypto::bytes_of(text));
    text += crypto::to_hex(value);
  }
  void visit(std::optional<Error>& value) {
    if (fills_) value.emplace(ErrorKind::overloaded, "full");
    if (value) text += formatted("{} {} ", static_cast<int>(value->kind()), value->what());
  }
  void visit(std::vector<bool>& value) {
    if (fills_) value = {true, false, true};
    for (const bool item : value) text += item ? '1' : '0';
  }
  void visit(std::map<Token, float>& value) {
    if (fills_) value = {{-1, 0.5F}, {7, -std::numeric_limits<float>::infinity()}};
    for (const auto& [token, amount] : value) text += formatted("{}:{} ", token, amount);
  }
  template <typename Value>
  void visit(std::optional<Value>& value) {
    if (fills_) value.emplace();
    if (value) visit(*value);
  }
  template <typename Item>
  void visit(std::vector<Item>& items) {
    if (fills_) items.resize(2);
    for (Item& item : items) visit(item);
  }
  template <typename... Alternatives>
  void visit(std::variant<Alternatives...>& value) {
    const std::variant<Alternatives...> choices[] = {Alternatives()...};
    if (fills_) value = choices[random_() % sizeof...(Alternatives)];
    text += formatted("#{} ", value.index());
    std::visit([this](auto& held) { this->visit(held); }, value);
  }

 private:
  bool fills_;
  std::mt19937_64 random_;
};

template <typename Message>
class Wire : public ::testing::Test {
 protected:
  static std::vector<std::string> samples() {
    std::vector<std::string> encoded;
    for (unsigned seed = 0; seed < 100; ++seed) {
      Message message;
      Walker(true, seed).visit(message);
      encoded.push_back(encode(message));
    }
    return encoded;
  }
};
using Messages = ::testing::Types<Announcement, Order, Answer, Bulletin>;
TYPED_TEST_SUITE(Wire, Messages);

TYPED_TEST(Wire, EveryMemberArrives) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    TypeParam sent;
    Walker filler(true, seed);
    filler.visit(sent);
    auto received = decode<TypeParam>(encode(sent));
    Walker reader(false, 0);
    reader.visit(received);
    EXPECT_EQ(reader.text, filler.text);
  }
}

TYPED_TEST(Wire, SurvivesFuzzing) {
  const std::vector<std::string> samples = this->samples();
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = testing::fuzz_rounds(5000); round > 0; --round) {
    std::optional<TypeParam> message;
    try {
      message = decode<TypeParam>(testing::mutate(samples, random));
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::network);
      continue;
    }
    ++accepted;
    const std::string again = encode(*message);
    EXPECT_EQ(encode(decode<TypeParam>(again)), again);
  }
  EXPECT_GT(accepted, 0);
}

std::string sized(const std::string& bytes) {
  return (bytes.size() < 128
              ? std::string{static_cast<char>(bytes.size())}
              : std::string{static_cast<char>(bytes.size() | 128), static_cast<char>(bytes.size() >> 7)}) +
         bytes;
}

// Written by hand from docs/fleet.md. A member that is moved or removed fails this, and needs a new version.
TEST(WireVersion1, StaysReadable) {
  using namespace std::string_literals;
  const std::string chat = sized("\x01" + sized(sized("user") + sized("hi")));
  const std::string sampling = sized("\x01\0\0\0\x3F"s + std::string(7, '\0') + "\x01\xAC\x02");
  const std::string request = sized("\0"s + chat + "\x01\x12" + sampling + "\x01" + sized("end") + "\x01");
  const auto order = decode<Order>(sized("\x05\0"s + sized(sized("hash") + request + "\x02\x02\x03")));
  const auto& run = std::get<fleet::Run>(order.body);
  EXPECT_EQ(order.id, 5);
  EXPECT_EQ(run.hash, "hash");
  EXPECT_EQ(run.tokens, (std::vector<Token>{1, -2}));
  EXPECT_EQ(std::get<ChatPrompt>(run.request.prompt).messages.at(0).content, "hi");
  EXPECT_EQ(run.request.max_tokens, 9);
  EXPECT_EQ(run.request.sampling.temperature, 0.5F);
  EXPECT_EQ(run.request.sampling.seed, 300);
  EXPECT_EQ(run.request.stop, std::vector<std::string>{"end"});
  EXPECT_TRUE(run.request.ignore_end_tokens);
  EXPECT_EQ(run.request.tenant.cache_share, 1) << "a member that was not sent keeps its default";

  const auto answer =
      decode<Answer>(sized("\x05\x01" + sized("\x01" + sized("a") + "\x0E\x10") + "from a later build"));
  const auto& event = std::get<Event>(answer.body);
  EXPECT_TRUE(event.kind == EventKind::token && event.text == "a" && event.token == 7 && event.position == 8);
}

TEST(WireLimits, SmallMessagesCannotClaimMuchMemory) {
  using namespace std::string_literals;
  const auto refusal = [](const std::string& bytes) -> std::string {
    try {
      decode<Announcement>(bytes);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_TRUE(refusal(sized("\xFF\xFF\xFF\xFF\x0F")).ends_with("ends early"));
  EXPECT_TRUE(refusal(sized("\x80\x40" + std::string(8192, '\0'))).ends_with("too much memory"));
  EXPECT_TRUE(refusal(std::string(11, '\xFF')).ends_with("over 64 bits"));
  EXPECT_TRUE(refusal(sized("\0\x02"s)).ends_with("out of range"));
  EXPECT_TRUE(refusal(sized("") + "x").ends_with("after its end"));
}

}  // namespace
}  // namespace scoria::fleet
