#include "server/receipts/receipt.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "crypto/digest.h"
#include "server/json/field.h"
#include "server/json/writer.h"

namespace scoria::server {
namespace {

constexpr int kVersion = 1;
// So that nothing else that the key signs can pass for a receipt.
constexpr const char* kPurpose = "scoria receipt\n";

void write_output(JsonWriter& json, const SignedOutput& output) {
  // A string, because many readers of JSON keep only 53 bits of a number.
  json.object().member("seed", std::to_string(output.seed)).member("prompt_sha256", output.prompt_sha256);
  json.member("reasoning", output.reasoning).member("text", output.text).array("tool_calls");
  for (const ToolCall& call : output.tool_calls) {
    json.object().member("name", call.name).member("arguments", call.arguments).end();
  }
  json.end().array("tokens");
  for (const Token token : output.tokens) json.value(token);
  json.end().array("logprobs");
  for (const float logprob : output.logprobs) json.value(logprob);
  json.end().end();
}

SignedOutput read_output(const Field& object) {
  SignedOutput output{.prompt_sha256 = object["prompt_sha256"].required_string(),
                      .tokens = object["tokens"].integers(),
                      .reasoning = object["reasoning"].required_string(),
                      .text = object["text"].required_string()};
  const std::string seed = object["seed"].required_string();
  std::from_chars(seed.data(), seed.data() + seed.size(), output.seed);
  if (std::to_string(output.seed) != seed) object["seed"].reject("a whole number of up to 64 bits");
  for (const Field& call : object["tool_calls"].items()) {
    output.tool_calls.push_back(
        {.name = call["name"].required_string(), .arguments = call["arguments"].required_string()});
  }
  const Field logprobs = object["logprobs"];
  if (logprobs.size() != output.tokens.size()) logprobs.reject("one for each token");
  for (size_t i = 0; i < logprobs.size(); ++i) {
    const std::optional<float> logprob = logprobs.at(i).number();
    if (!logprob) logprobs.at(i).reject("a number");
    output.logprobs.push_back(*logprob);
  }
  return output;
}

Statement read_statement(const Field& object) {
  if (object["version"].integer() != kVersion) object["version"].reject(std::to_string(kVersion));
  const auto text = [&](const char* key) { return object[key].required_string(); };
  Statement statement{
      .issued = object["issued"].integer(0, std::numeric_limits<uint32_t>::max()).value_or(0),
      .model = text("model"),
      .model_hash = text("model_hash"),
      .weight_format = text("weight_format"),
      .context = static_cast<int>(object["context"].integer(1, std::numeric_limits<int>::max()).value_or(1)),
      .build = text("build"),
      .device = text("device"),
      .numerics = text("numerics"),
      .path = text("path"),
      .request_sha256 = text("request_sha256")};
  for (const Field& output : object["outputs"].items()) statement.outputs.push_back(read_output(output));
  return statement;
}

Field find_receipt(std::string_view text) {
  if (const size_t line = text.find("\n" + std::string(kReceiptLine)); line != std::string_view::npos) {
    text.remove_prefix(line + 1 + kReceiptLine.size());
    text = text.substr(0, text.find('\n'));
  }
  const Field whole = Field::parse(text, "the receipt");
  const Field receipt = whole["receipt"] ? whole["receipt"] : whole;
  if (receipt["statement"]) return receipt;
  fail(ErrorKind::invalid_argument,
       "there is no receipt; a request asks for one with \"Scoria-Receipt: true\"");
}

}  // namespace

void SignedOutput::add(const Event& event) {
  reasoning += event.reasoning;
  text += event.text;
  for (const ToolCall& call : event.tool_calls)
    tool_calls.push_back({.name = call.name, .arguments = call.arguments});
  if (event.kind != EventKind::token) return;
  tokens.push_back(event.token);
  if (event.logprob) logprobs.push_back(std::max(*event.logprob, std::numeric_limits<float>::lowest()));
}

std::string hash_of_text(std::string_view text) {
  return crypto::to_hex(crypto::sha256(crypto::bytes_of(text)));
}

std::string hash_of_tokens(std::span<const Token> tokens) {
  return crypto::to_hex(crypto::sha256(std::as_bytes(tokens)));
}

std::string sign(const Statement& statement, const crypto::SigningKey& key) {
  std::string text;
  JsonWriter json(text);
  json.object().member("version", kVersion).member("issued", statement.issued);
  json.member("model", statement.model).member("model_hash", statement.model_hash);
  json.member("weight_format", statement.weight_format).member("context", statement.context);
  json.member("build", statement.build)
      .member("device", statement.device)
      .member("numerics", statement.numerics);
  json.member("path", statement.path).member("request_sha256", statement.request_sha256).array("outputs");
  for (const SignedOutput& output : statement.outputs) write_output(json, output);
  json.end_all();

  const crypto::Signature signature = key.sign(crypto::bytes_of(kPurpose + text));
  std::string receipt;
  JsonWriter(receipt).object().member("statement", text).member("signature", crypto::to_hex(signature)).end();
  return receipt;
}

Statement open_receipt(std::string_view text, const crypto::PublicKey& key) {
  const Field receipt = find_receipt(text);
  const std::string statement = receipt["statement"].required_string();
  const auto signature = crypto::from_hex(receipt["signature"].required_string());
  if (!signature || !key.verify(crypto::bytes_of(kPurpose + statement), *signature)) {
    throw Refuted("the signature is wrong: the receipt was altered, or signed with another key");
  }
  return read_statement(Field::parse(statement, "the statement"));
}

}  // namespace scoria::server
