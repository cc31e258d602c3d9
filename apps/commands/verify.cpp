#include <algorithm>
#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "base/error.h"
#include "base/file.h"
#include "server/audit.h"

namespace scoria::cli {
namespace {

using server::Refuted;

constexpr int64_t kMaxFileBytes = int64_t{1} << 30;
constexpr int64_t kMaxKeyBytes = 1 << 16;

struct Options {
  std::string receipt;
  std::string public_key;
  std::string request;
  std::vector<std::string> texts;
  ModelFlags model;
  std::optional<double> tolerance;
  bool must_be_exact = false;
  bool json = false;
};

void check_texts(const std::vector<std::string>& files, const server::Statement& statement) {
  if (files.size() != statement.outputs.size()) {
    fail(ErrorKind::invalid_argument, "--text names {} files; expected {}, one for each reply in the receipt",
         files.size(), statement.outputs.size());
  }
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string given = read_file(files[i], kMaxFileBytes);
    const std::string& text = statement.outputs[i].text;
    if (given == text || given == text + "\n") continue;  // as an editor or `jq -r` saves it
    throw Refuted(formatted("{} differs from the signed text after {} bytes", printable(files[i]),
                            std::ranges::mismatch(given, text).in1 - given.begin()));
  }
}

std::string describe(const std::optional<server::Replayed>& replayed) {
  if (!replayed) return "not run; name the model with --model";
  if (replayed->is_exact) return formatted("all {} tokens are the same, bit for bit", replayed->tokens);
  return formatted("on unlike numerics, {} log-probabilities differ by {:.4f} on average; {} is allowed",
                   replayed->tokens, replayed->difference, replayed->tolerance);
}

void run(const Options& options) {
  const auto key =
      crypto::PublicKey::from_pem(read_file(options.public_key, kMaxKeyBytes), options.public_key);
  const server::Statement statement = server::open_receipt(read_file(options.receipt, kMaxFileBytes), key);
  const std::string body = read_file(options.request, kMaxFileBytes);
  if (server::hash_of_text(body) != statement.request_sha256) {
    throw Refuted(formatted("{} is not the signed request; it must be the body as it was sent, byte for byte",
                            printable(options.request)));
  }
  check_texts(options.texts, statement);

  std::optional<server::Replayed> replayed;
  if (!options.model.model.empty())
    replayed = server::audit(statement, body, options.model.resolve(), options.tolerance);
  const bool is_exact = replayed && replayed->is_exact;
  if (options.must_be_exact && !is_exact) {
    throw Refuted(formatted("an exact replay needs --model, build {} and the device {}",
                            printable(statement.build), printable(statement.device)));
  }
  if (options.json) {
    const char* const kind = is_exact ? "exact" : "tolerance";
    JsonValue::object({{"model_hash", statement.model_hash},
                       {"weight_format", statement.weight_format},
                       {"replay", replayed ? kind : "none"},
                       {"difference", replayed ? replayed->difference : 0.0}})
        .print();
  } else {
    print(formatted("The signature, the request and the text agree.\nModel   {} in {}\nReplay  {}\n",
                    printable(statement.model_hash), printable(statement.weight_format), describe(replayed)));
  }
}

}  // namespace

Action define_verify(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.text("receipt,--receipt", "FILE", options->receipt,
             "A receipt, or the response or stream that holds it", /*required=*/true);
  flags.text("--public-key", "FILE", options->public_key, "The server's Ed25519 key, in PEM",
             /*required=*/true);
  flags.text("--request", "FILE", options->request, "The request's body, as it was sent", /*required=*/true);
  flags.list("--text", "FILE", options->texts, "The text of a reply, as you have it");
  flags.text("--model", "MODEL", options->model.model, "Replay on this folder or hub id");
  options->model.engine.max_batch = 1;
  options->model.define_engine(flags);
  flags.number("--tolerance", options->tolerance, 0.0, 100.0,
               "For the mean difference in log-probability (default 0.01; quantized, 0.25)");
  flags.toggle("--exact", options->must_be_exact, "Fail unless the replay can be bit for bit");
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
