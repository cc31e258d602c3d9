#include "support/fuzz.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/fixture.h"
#include "server/json/writer.h"
#include "server/openai/requests.h"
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
};

TEST_F(Fuzz, TheRequestReadersThrowOnlyErrors) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < fuzz_rounds(3000); ++round) {
    const std::string body = mutate(kBodies, random);
    for (const auto read : {server::openai::read_chat_request, server::openai::read_text_request}) {
      try {
        accepted += read(Field::parse(body, "the request")).prompts.empty() ? 0 : 1;
      } catch (const Error& error) {
        ASSERT_FALSE(contains(error.what(), "\n")) << body;
      }
    }
  }
  EXPECT_GT(accepted, 100);
}

TEST_F(Fuzz, AnyBodyGetsValidJsonAndNoServerError) {
  options.pool.models[0].engine.max_context = 48;
  start();
  std::mt19937 random(2);
  const char* const paths[] = {kChat, kText, "/tokenize", "/detokenize"};
  for (int round = 0; round < fuzz_rounds(100); ++round) {
    const std::string body = mutate(kBodies, random);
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
