// The rules by which `scoria report` judges a reply.
#include "apps/coherence.h"

#include <gtest/gtest.h>

#include <vector>

namespace scoria::cli {
namespace {

// Each byte is a token.
Fault loop_in(std::string_view text) {
  return find_loop(std::vector<Token>(text.begin(), text.end()));
}

TEST(Coherence, Text) {
  for (const char* good : {"Blue.", "1 + 1\r\n\t= 2", "天空是蓝色的", "cut in a characte\uFFFD"}) {
    EXPECT_EQ(find_bad_text(good), std::nullopt) << good;
  }
  for (const char* blank : {"", " \n\n", "\uFFFD"}) EXPECT_EQ(find_bad_text(blank), "the reply is blank");
  for (const char* broken : {"a\uFFFDz", "a\xFFz", "a\uFFFD\uFFFD"}) {
    EXPECT_EQ(find_bad_text(broken), "the reply has bytes that form no character");
  }
  EXPECT_EQ(find_bad_text("a\x1b[2J"), "the reply has control characters");
}

TEST(Coherence, Loops) {
  EXPECT_EQ(loop_in("!!!!!!!!!!!!!!!!"), "the reply loops with a period of 1 token");
  EXPECT_EQ(loop_in("It begins well enough, but then and then and then and th"),
            "the reply loops with a period of 9 tokens");
  EXPECT_EQ(loop_in("abababababababababababab, it ends"), "the reply loops with a period of 2 tokens");

  for (const char* sound : {"", "Well...", "It is 1000000000000", "Say it twice. Say it twice. ",
                            "A rule, ------------------, in a reply that goes on for a while."}) {
    EXPECT_EQ(loop_in(sound), std::nullopt) << sound;
  }
}

TEST(Coherence, AgreementWithTheCpu) {
  const std::vector<float> expected(20, -1);
  std::vector<float> found = expected;
  found[3] = -1.5F;
  found[7] = -0.75F;
  const LogprobErrors rounding = compare_logprobs(found, expected);
  EXPECT_DOUBLE_EQ(rounding.largest, 0.5);
  EXPECT_DOUBLE_EQ(rounding.mean, 0.75 / 20);
  EXPECT_FALSE(find_disagreement(rounding));

  found[3] = -4.5F;
  EXPECT_TRUE(find_disagreement(compare_logprobs(found, expected))) << "one token that is far off";
  EXPECT_TRUE(find_disagreement(compare_logprobs(std::vector<float>(20, -1.4F), expected)))
      << "a steady drift";
}

}  // namespace
}  // namespace scoria::cli
