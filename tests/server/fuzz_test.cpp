#include "support/fuzz.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/anthropic/request.h"
#include "server/fixture.h"
#include "server/json/writer.h"
#include "server/openai/requests.h"
#include "server/responses/request.h"
#include "text/utf8.h"

namespace scoria::testing {
namespace {

using Fuzz = ServerTest;

const std::string kBodies[] = {
    R"({"messages":[{"role":"system","content":"a\ud83d\ude00"},{"role":"user","content":[{"type":"text","text":"é"}]}]})",
    R"({"messages":[{"role":"user"},{"role":"assistant","content":"x","prefix":true}],"logprobs":true,"top_logprobs":2})",
    R"({"messages":[{"role":"user","content":null}],"chat_template_kwargs":{"name":[1,{"a":2}]},"tools":[],"n":2})",
    R"({"prompt":[[1,2],[3]],"echo":true,"logprobs":3,"max_tokens":4,"stop":["a","bc"],"seed":18446744073709551615})",
    R"({"prompt":["a<s>",""],"temperature":0.5,"top_k":-1,"top_p":0.9,"min_p":0.1,"logit_bias":{"5":-100},"best_of":1})",
    R"({"prompt":"hi","tokens":[1,256,287],"presence_penalty":1e1,"response_format":{"type":"text"},"model":"m"})",
    R"({"messages":[{"role":"user"},{"role":"assistant","reasoning":"r","tool_calls":[{"id":"1","function":{"name":"f","arguments":"{"}}]},
        {"role":"tool","tool_call_id":"1"}],"tools":[{"function":{"name":"f","parameters":{}}}],"reasoning_effort":"none"})",
    R"({"system":[{"text":"x-anthropic-billing-header: a"}],"messages":[{"role":"user","content":[{"type":"tool_result","is_error":true,
        "content":[{"type":"document","source":{"type":"text","data":"d"}}]}]},{"role":"assistant","content":[{"type":"thinking"}]}]})",
    R"({"messages":[{"role":"user","content":"a"},{"role":"assistant","content":[{"type":"tool_use","name":"f","input":{"a":[1]}}]}],
        "tools":[{"name":"f","input_schema":{}}],"tool_choice":{"type":"none"},"thinking":{"type":"enabled","budget_tokens":3}})",
    R"({"input":[{"role":"user","content":"a"},{"type":"reasoning","summary":[]},{"type":"custom_tool_call","name":"c","input":"i"},
        {"type":"custom_tool_call_output","output":[]}],"tools":[{"type":"namespace","name":"n","tools":[{"type":"custom","name":"c"}]}]})",
    R"({"input":"a","instructions":"b","text":{"format":{"type":"json_schema","schema":{"enum":[1,"a"]}}},"max_output_tokens":5})",
};

// Changes one value and keeps the JSON valid, which changing bytes seldom does.
std::string with_one_value_changed(std::mt19937& random) {
  const auto any_value = [&](OrderedJson& document) {
    OrderedJson* value = &document;
    while (value->is_structured() && !value->empty() && (value == &document || random() % 4 != 0)) {
      value = &*std::next(value->begin(), static_cast<int>(random() % value->size()));
    }
    return value;
  };
  OrderedJson body = OrderedJson::parse(kBodies[random() % std::size(kBodies)]);
  OrderedJson donor = OrderedJson::parse(kBodies[random() % std::size(kBodies)]);
  *any_value(body) = *any_value(donor);
  return body.dump();
}

std::string any_body(std::mt19937& random) {
  return random() % 2 == 0 ? mutate(kBodies, random) : with_one_value_changed(random);
}

TEST_F(Fuzz, TheRequestReadersThrowOnlyErrors) {
  std::mt19937 random(1);
  const std::function<void(const Field&)> readers[] = {
      server::openai::read_chat_request, server::openai::read_text_request, server::anthropic::read_request,
      server::responses::read_request};
  std::vector<int> accepted(std::size(readers));
  for (int round = 0; round < fuzz_rounds(3000); ++round) {
    const std::string body = any_body(random);
    for (size_t i = 0; i < accepted.size(); ++i) {
      try {
        readers[i](Field::parse(body, "the request"));
        ++accepted[i];
      } catch (const Error& error) {
        ASSERT_FALSE(contains(error.what(), "\n")) << body;
      }
    }
  }
  EXPECT_GT(std::ranges::min(accepted), 50);
}

TEST_F(Fuzz, AnyBodyGetsValidJsonAndNoServerError) {
  options.pool.models[0].engine.max_context = 1024;  // room for the tools
  device.script = [](int position, int32_t) {
    return position % 32 == 31 ? std::optional(TinyModel::kEndOfTurn) : std::nullopt;
  };
  start();
  std::mt19937 random(2);
  const char* const paths[] = {kChat,           kText,
                               "/tokenize",     "/detokenize",
                               "/v1/messages",  "/v1/messages/count_tokens",
                               "/v1/responses", "/v1/responses/input_tokens"};
  for (int round = 0; round < fuzz_rounds(100); ++round) {
    const std::string body = any_body(random);
    for (const char* path : paths) {
      const http::Response response = post(path, body);
      ASSERT_TRUE(response.status == 200 || response.status == 400) << body << " gave " << response.body;
      ASSERT_TRUE(Json::accept(response.body)) << body << " gave " << response.body;
    }
  }
}

TEST_F(Fuzz, NoBytesOnTheWireHarmTheServer) {
  start();
  const std::string requests[] = {
      raw_post("/tokenize", kBodies[5], "Expect: 100-continue\r\nOrigin: http://localhost\r\n"),
      "POST /detokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\n{}\r\n0\r\nA: b\r\n\r\n",
      "HEAD /v1/models/a%20%?b HTTP/1.1\r\nHost: [::1]:80\r\n\r\nOPTIONS /health HTTP/1.0\r\n\r\n",
  };
  std::mt19937 random(3);
  for (int round = 0; round < fuzz_rounds(100); ++round) {
    const RawClient client(server->port(), mutate(requests, random));
    ASSERT_EQ(get("/health").status, 200);
  }
  EXPECT_TRUE(becomes("http_connections", 1));
}

TEST_F(Fuzz, WrittenStringsAndEventsReadBackHoweverTheyAreCut) {
  std::mt19937 random(4);
  for (int round = 0; round < fuzz_rounds(500); ++round) {
    const std::string bytes = mutate(kBodies, random);
    std::string stream = ": comment\r\n\r\ndata: ";
    server::JsonWriter(stream).value(bytes);
    stream += "\n\n";
    const size_t cut = random() % stream.size();
    http::EventReader reader;
    std::vector<std::string> events;
    for (const std::string& piece : {stream.substr(0, cut), stream.substr(cut)}) {
      reader.feed(piece, [&](std::string_view data) { events.push_back(Json::parse(data)); });
    }
    ASSERT_EQ(events, std::vector{repair_utf8(bytes)});
  }
}

}  // namespace
}  // namespace scoria::testing
