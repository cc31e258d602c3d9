#include <gtest/gtest.h>

#include "support/fuzz.h"
#include "text/dialects/call_form.h"
#include "text/dialects/examples.h"
#include "text/dialects/literal_reader.h"
#include "text/utf8.h"

namespace scoria::testing {
namespace {

using namespace dialects;

std::string repeated(std::string_view text, size_t count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

class Replies : public ::testing::TestWithParam<size_t> {
 protected:
  const Dialect& dialect = all_dialects()[GetParam()];
  const std::string& plain_call = dialect.examples[0].reply;
  ParserOptions options{.format = dialect.format, .tools = example_tools()};
  std::mt19937 random{static_cast<unsigned>(GetParam())};
};

TEST_P(Replies, HaveTheirPartsHoweverTheyAreCut) {
  for (const Example& example : dialect.examples) {
    SCOPED_TRACE(example.reply);
    const Parsed whole = parse(options, example.reply, example.ending);
    EXPECT_EQ(whole.parts, example.parts.value_or(Parts{.text = example.reply}));
    for (size_t size = 1; size < example.reply.size(); ++size) {
      const Parsed cut =
          parse(options, example.reply, example.ending, size, size % 2 == 0 ? &random : nullptr);
      ASSERT_EQ(cut.parts, whole.parts) << size;
      ASSERT_EQ(cut.order, whole.order) << size;
    }
  }
}

TEST_P(Replies, HaveNoCallsWithoutTools) {
  options.tools = {};
  for (const Example& example : dialect.examples) {
    EXPECT_TRUE(parse(options, example.reply).parts.calls.empty()) << example.reply;
  }
  const bool has_header = dialect.format.calls == CallSyntax::harmony;
  EXPECT_EQ(parse(options, plain_call, Ending::by_model, 1).before_end.text,
            has_header ? R"({"command": "ls"})" : plain_call);
}

TEST_P(Replies, NeverCompleteACallThatWasCutOff) {
  for (size_t size = 0; size < plain_call.size(); ++size) {
    EXPECT_TRUE(parse(options, plain_call.substr(0, size), Ending::cut_off).parts.calls.empty()) << size;
  }
}

TEST_P(Replies, GiveACallAsSoonAsItIsClosed) {
  const std::string end = dialect.format.calls == CallSyntax::harmony ? "<|call|>" : "";
  EXPECT_EQ(parse(options, plain_call + end, Ending::cut_off, 1).before_end.calls.size(), 1);
}

TEST_P(Replies, LeaveAJsonAnswerAlone) {
  options.answer_is_json = true;
  const std::string header = dialect.format.calls == CallSyntax::harmony ? "<|channel|>final<|message|>" : "";
  const std::string answer = R"({"name": "<think>", "parameters": [")" + plain_call + "\"]}";
  EXPECT_EQ(parse(options, header + answer).parts, Parts{.text = answer});
  EXPECT_EQ(parse(options, plain_call).parts.calls.size(), 1);
}

TEST_P(Replies, ReadBackWhatTheirFormWrites) {
  const CallForm* form = call_form(dialect.format.calls);
  for (int round = 0; round < 300; ++round) {
    const auto [tool, call] = make_up_call("tool", random);
    const WrittenCall written{.name = call.name, .arguments = parse_literal(call.arguments)->value};
    MarkedText text{" to=functions.tool<|channel|>commentary json<|message|>" + call.arguments};
    if (form != nullptr) form->write({&written, 1}, text = {});
    const Parts parts = parse({dialect.format, {&tool, 1}}, text.text, Ending::by_model, 9, &random).parts;
    ASSERT_TRUE(parts.text.empty() && parts.calls.size() == 1 && is_same_call(parts.calls[0], call))
        << text.text << "\n"
        << parts;
  }
}

// Quadratic time or deep recursion would not let these end.
TEST_P(Replies, TakeLongAndRepetitiveText) {
  constexpr size_t kBytes = 400'000;
  const size_t value = plain_call.find("ls");
  const std::string filler = repeated("x</tool_call>}<tool_call|> ", kBytes / 27);
  const Parts parts =
      parse(options, std::string(plain_call).insert(value, filler), Ending::by_model, 3).parts;
  EXPECT_TRUE(parts == Parts{.calls = {R"(run {"command": ")" + filler + "ls\"}"}});

  const std::string opening = plain_call.substr(0, plain_call.find("command") + 9);
  for (const std::string& unit : {plain_call, plain_call.substr(0, value), opening, std::string("["),
                                  std::string(" "), std::string("a,"), std::string("<")}) {
    for (const std::string& start :
         {std::string(), plain_call.substr(0, plain_call.find("command") + 7) + ":["}) {
      const std::string reply = start + repeated(unit, kBytes / 4 / unit.size());
      EXPECT_EQ(parse(options, reply, Ending::by_model, 7).order, parse(options, reply).order) << unit;
    }
  }
}

// SCORIA_FUZZ_SCALE sets the length of the run.
TEST_P(Replies, SurviveFuzzing) {
  std::vector<std::string> samples;
  samples.reserve(dialect.examples.size());
  for (const Example& example : dialect.examples) samples.push_back(example.reply);
  int calls = 0;
  for (int round = fuzz_rounds(4000); round > 0; --round) {
    std::string reply = mutate(samples, random);
    if (random() % 4 == 0) reply += samples[random() % samples.size()];
    reply = repair_utf8(reply);
    options.format.start = static_cast<ReplyStart>(random() % 5 % 3);
    options.answer_is_json = random() % 8 == 0;
    const Ending ending = random() % 4 == 0 ? Ending::cut_off : Ending::by_model;

    const Parsed whole = parse(options, reply, ending);
    const Parsed cut = parse(options, reply, ending, 1 + random() % 12, &random);
    ASSERT_EQ(cut.parts, whole.parts) << reply;
    ASSERT_EQ(cut.order, whole.order) << reply;
    ASSERT_TRUE(is_valid_utf8(whole.parts.reasoning) && is_valid_utf8(whole.parts.text)) << reply;
    for (const std::string& call : whole.parts.calls) {
      const size_t space = call.find(' ');
      ASSERT_TRUE(space > 0 && call.find_first_of("<|>") > space && is_json_object(call.substr(space)))
          << reply;
      ++calls;
    }
    if (whole.parts.calls.empty() && dialect.format.reasoning != ReasoningSyntax::harmony &&
        options.format.start != ReplyStart::reasoning && !trim_front(reply).starts_with("<")) {
      ASSERT_EQ(whole.parts.text, reply);
    }
  }
  EXPECT_GT(calls, 100) << "too few replies had calls to prove anything";
}

INSTANTIATE_TEST_SUITE_P(Dialects, Replies, ::testing::Range(size_t{0}, all_dialects().size()),
                         [](const auto& instance) { return all_dialects()[instance.param].name; });

TEST(Reasoning, BeginsAtOnceWhereThePromptOpenedIt) {
  const ParserOptions open{{.reasoning = ReasoningSyntax::think_tags, .start = ReplyStart::reasoning}};
  EXPECT_EQ(parse(open, "Hm.\n</think>\n\nYes.").parts, (Parts{"Hm.", "Yes."}));
  EXPECT_EQ(parse(open, "<think>\nHm.</think> Yes.").parts, (Parts{"Hm.", "Yes."}));
  EXPECT_EQ(parse(open, "Hm, so", Ending::cut_off, 1).before_end, Parts{"Hm, so"});
}

TEST(PlainText, IsNotHeldBack) {
  EXPECT_EQ(make_reply_parser({}), nullptr);
  EXPECT_EQ(make_reply_parser({{.calls = CallSyntax::tagged_json}}), nullptr);
  for (const Dialect& dialect : all_dialects()) {
    for (const std::string text : {"Hello <b>", R"({"answer": 4)"}) {
      EXPECT_EQ(parse({dialect.format, example_tools()}, text, Ending::cut_off, 1).before_end.text, text);
    }
  }
}

TEST(LiteralReader, CallsJsonOnlyWhatTheLibraryDoes) {
  const std::vector<std::string> samples{
      R"({"a": [1, -2.5e+3, true, null, {}], "b\u00e9\ud83c\udf89": "\n\"\/"})",
      R"({'a': (+1, .5, None,), b: """x""", "c": 0, "c": 1E2})", std::string(example_tools()[1].parameters)};
  std::mt19937 random(1);
  int agreed = 0;
  for (int round = fuzz_rounds(5000); round > 0; --round) {
    const std::string text = repair_utf8(mutate(samples, random));
    const std::optional<ParsedLiteral> parsed = parse_literal(text);
    if (!parsed || !parsed->value.is_object()) continue;
    ASSERT_EQ(parsed->is_json, is_json_object(text)) << text;
    ASSERT_TRUE(is_json_object(to_json(parsed->value))) << text;
    if (!parsed->is_json) continue;
    ASSERT_TRUE(is_same_call("f " + to_json(parsed->value), {.name = "f", .arguments = text})) << text;
    ++agreed;
  }
  EXPECT_GT(agreed, 100);
}

}  // namespace
}  // namespace scoria::testing
