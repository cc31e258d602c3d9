// Answers each line of JSON on standard input with one: driven.py says what they hold.
// Usage: grammar_driver [TOKENIZER_JSON END_TOKEN]
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "text/dialects/reply_parser.h"
#include "text/grammar/reply.h"
#include "text/grammar/sampling.h"

namespace scoria::testing {
namespace {

using namespace grammar;

double cpu_microseconds() {
  timespec now{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e6 + static_cast<double>(now.tv_nsec) / 1e3;
}

struct Parts final : dialects::ReplySink {
  void add_reasoning(std::string_view piece) override { reasoning += piece; }
  void add_text(std::string_view piece) override { text += piece; }
  void add_call(ToolCall call) override { calls.push_back({call.name, call.arguments}); }

  std::string reasoning;
  std::string text;
  std::vector<std::vector<std::string>> calls;
};

Json parsed(const SampledReply& reply, const ReplyRules& rules) {
  if (!reply.has_ended) return {{"ended", false}};
  Parts parts;
  if (const auto parser =
          dialects::make_reply_parser({rules.format, rules.tools, !rules.json_schema.empty()})) {
    parser->push(reply.text, parts);
    parser->finish(dialects::Ending::by_model, parts);
  } else {
    parts.text = reply.text;
  }
  // Writing this as JSON throws unless the reply is valid UTF-8.
  return {{"ended", true},
          {"raw", reply.text},
          {"reasoning", parts.reasoning},
          {"text", parts.text},
          {"calls", parts.calls}};
}

// Follows `tokens` under the masks, and notes what each step took.
bool accepts(const Grammar& grammar, const TokenIndex& index, std::vector<int32_t> tokens,
             std::vector<double>& times) {
  tokens.push_back(index.end_tokens().back());
  double start = cpu_microseconds();
  Matcher matcher(grammar, index);
  for (const int32_t token : tokens) {
    const bool is_allowed = allows(matcher.mask(), token) && matcher.advance(token);
    const double now = cpu_microseconds();
    times.push_back(now - std::exchange(start, now));
    if (!is_allowed) return false;
  }
  return true;
}

Json answer(const Json& request, const Tokenizer& tokenizer, const TokenIndex& index) {
  std::vector<Tool> tools;
  for (const Json& tool : request["tools"]) {
    tools.push_back({.name = tool["name"], .parameters = tool["parameters"], .strict = tool["strict"]});
  }
  const std::string schema = request["schema"];
  const ReplyRules rules{.format = {request["calls"], request["reasoning"], request["start"]},
                         .json_schema = schema,
                         .tools = tools,
                         .tool_choice = {request["choice"], request["name"], request["several"]}};
  const double start = cpu_microseconds();
  const Grammar grammar = reply_grammar(rules, index);
  Json result{{"compile_us", cpu_microseconds() - start}};

  std::mt19937 random(request["seed"].get<unsigned>());
  for (int i = 0; i < request["samples"]; ++i) {
    const bool checks_masks = i < request["checked"];
    result["samples"].push_back(
        parsed(sample_reply(grammar, index, random, request["max_tokens"], checks_masks), rules));
  }
  for (const std::string text : request["texts"]) {
    std::vector<double> times;
    result["accepted"].push_back(accepts(grammar, index, tokenizer.encode(text), times));
    result["token_us"].push_back(times);
  }
  return result;
}

void serve(std::span<char*> arguments) {
  const Tokenizer tokenizer =
      arguments.empty() ? Tokenizer::from_json(awkward_tokenizer_json()) : Tokenizer(arguments[0]);
  const double start = cpu_microseconds();
  const TokenIndex index = arguments.empty() ? awkward_index()
                                             : TokenIndex(tokenizer, tokenizer.size(),
                                                          std::vector{*tokenizer.token_id(arguments[1])});
  const double index_us = cpu_microseconds() - start;
  for (std::string line; std::getline(std::cin, line);) {
    Json result;
    try {
      result = answer(Json::parse(line), tokenizer, index);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_argument) throw;
      result["error"] = error.what();
    }
    result["index_us"] = index_us;
    std::cout << result << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace scoria::testing

int main(int argc, char** argv) {
  try {
    scoria::testing::serve({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
