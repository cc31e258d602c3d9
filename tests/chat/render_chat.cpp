// Renders chat templates for the Python tests: one JSON request on each line in, one JSON reply on each line
// out. A request with "repeat" is a benchmark: its reply also has the fastest of that many renderings, in
// milliseconds.
#include <iostream>
#include <nlohmann/json.hpp>

#include "chat/chat_template.h"

namespace scoria {
namespace {

OrderedJson reply_to(OrderedJson request) {
  using Clock = std::chrono::steady_clock;
  const ChatTemplate chat =
      request.contains("folder")
          ? ChatTemplate::load(request["folder"].get<std::string>()).value()
          : ChatTemplate(request["source"].get<std::string>(),
                         request.value("special_tokens", ChatTemplate::SpecialTokens()));
  const RenderOptions options{.tools = &request.at("tools"),
                              .variables = &request.at("variables"),
                              .add_generation_prompt = request.at("add_generation_prompt"),
                              .now = std::chrono::system_clock::from_time_t(request.at("now"))};
  MarkedText prompt;
  auto fastest = Clock::duration::max();
  for (int i = 0; i < request.value("repeat", 1); ++i) {
    const auto start = Clock::now();
    prompt = chat.render(request.at("messages"), options);
    fastest = std::min(fastest, Clock::now() - start);
  }
  OrderedJson literal = OrderedJson::array();
  for (const TextRange& range : prompt.literal) literal.push_back({range.begin, range.end});
  return {{"text", prompt.text},
          {"literal", literal},
          {"ms", std::chrono::duration<double, std::milli>(fastest).count()}};
}

}  // namespace
}  // namespace scoria

int main() try {
  using namespace scoria;
  for (std::string line; std::getline(std::cin, line);) {
    OrderedJson reply;
    try {
      reply = reply_to(parse_ordered_json(line, "the request", ErrorKind::io));
    } catch (const Error& error) {
      reply = {{"error", error.what()}, {"broken", error.kind() == ErrorKind::invalid_model}};
    }
    std::cout << reply.dump() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
