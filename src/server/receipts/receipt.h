// What a server signs about an answer. docs/receipts.md describes the format.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "crypto/signature.h"
#include "scoria/event.h"

namespace scoria::server {

// One sequence of an answer.
struct SignedOutput {
  uint64_t seed = 0;
  std::string prompt_sha256;  // from hash_of_tokens()
  std::vector<Token> tokens;
  std::vector<float> logprobs;
  std::string reasoning;
  std::string text;
  std::vector<ToolCall> tool_calls;  // without ids, which are random

  void add(const Event& event);
};

struct Statement {
  int64_t issued = 0;  // seconds since 1970
  std::string model;
  std::string model_hash;
  std::string weight_format;
  int context = 0;
  std::string build;
  std::string device;
  std::string numerics;  // empty if the server does not promise the same bits again
  std::string path;
  std::string request_sha256;  // of the body, as it was sent
  std::vector<SignedOutput> outputs;
};

// In a stream, the receipt follows this on a line of its own. To clients that is a comment.
inline constexpr std::string_view kReceiptLine = ": receipt ";

// In hexadecimal.
std::string hash_of_text(std::string_view text);
std::string hash_of_tokens(std::span<const Token> tokens);

// A JSON object, on one line.
std::string sign(const Statement& statement, const crypto::SigningKey& key);

// Takes a receipt, or a whole response or stream that holds one. Throws Refuted unless `key` has signed it.
Statement open_receipt(std::string_view text, const crypto::PublicKey& key);

// A receipt is well formed, and what it says is not so.
class Refuted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace scoria::server
