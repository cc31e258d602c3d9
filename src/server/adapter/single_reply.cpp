#include "server/adapter/single_reply.h"

#include "server/adapter/images.h"
#include "server/json/writer.h"

namespace scoria::server {

void generate_one(const Call& call, const LeasePtr& lease, Request request,
                  const std::function<std::unique_ptr<Responder>(const Accepted&)>& make_responder) {
  std::vector<Token> tokens = load_and_tokenize(call, lease, request.prompt);
  std::unique_ptr<Responder> responder =
      make_responder({lease->model.name(), static_cast<int>(tokens.size())});
  std::vector<TokenizedRequest> requests;
  requests.emplace_back(std::move(request), std::move(tokens));
  generate(call, lease, std::move(requests), 1, std::move(responder));
}

void count_input_tokens(const Call& call, SingleRequest single, const char* object) {
  const auto prompt = std::make_shared<Prompt>(std::move(single.request.prompt));
  call.with_model(single.model, [prompt, object](const Call& same, const LeasePtr& lease) {
    std::string text;
    JsonWriter json(text);
    json.object();
    if (object != nullptr) json.member("object", object);
    json.member("input_tokens", load_and_tokenize(same, lease, *prompt).size()).end();
    same.respond_json(std::move(text));
  });
}

}  // namespace scoria::server
