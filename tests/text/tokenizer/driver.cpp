// Answers requests about one tokenizer, a line each. Text travels in hexadecimal, after an "x".
//   encode ADD_SPECIAL_TOKENS TEXT [BEGIN END]...  ->  ids
//   decode SKIP_SPECIAL_TOKENS ID...               ->  the text, then each piece that a Detokenizer gives
//   time-encode TEXT, time-load                    ->  milliseconds

#include <algorithm>
#include <ctime>
#include <iostream>
#include <limits>
#include <sstream>

#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace scoria {
namespace {

std::string read_text(std::istream& request) {
  std::string digits;
  request >> digits;
  std::string text(digits.size() / 2, '\0');
  const char* pair = digits.data() + 1;
  for (char& byte : text) {
    const auto value = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
    byte = static_cast<char>(value(pair[0]) << 4 | value(pair[1]));
    pair += 2;
  }
  return text;
}

void write_text(std::string_view text) {
  std::string digits = "x";
  for (const unsigned char byte : text) {
    digits += "0123456789abcdef"[byte >> 4];
    digits += "0123456789abcdef"[byte & 15];
  }
  std::cout << digits << ' ';
}

void encode(const Tokenizer& tokenizer, std::istream& request) {
  bool add_special_tokens = false;
  request >> add_special_tokens;
  const std::string text = read_text(request);
  std::vector<TextRange> literal;
  for (TextRange range{}; request >> range.begin >> range.end;) literal.push_back(range);
  for (const int32_t id : tokenizer.encode(text, {add_special_tokens, literal})) std::cout << id << ' ';
}

void decode(const Tokenizer& tokenizer, std::istream& request) {
  DecodeOptions options;
  request >> options.skip_special_tokens;
  std::vector<int32_t> ids;
  for (int32_t id = 0; request >> id;) ids.push_back(id);
  write_text(tokenizer.decode(ids, options));
  Detokenizer detokenizer(tokenizer, options);
  for (const int32_t id : ids) write_text(detokenizer.push(id));
  write_text(detokenizer.flush());
}

// Processor time, which other programs on the machine disturb less than the clock.
template <typename Action>
double least_milliseconds(const Action& action) {
  std::clock_t least = std::numeric_limits<std::clock_t>::max();
  for (int run = 0; run < 3; ++run) {
    const std::clock_t start = std::clock();
    action();
    least = std::min(least, std::clock() - start);
  }
  return 1000.0 * static_cast<double>(least) / CLOCKS_PER_SEC;
}

void time_encoding(const Tokenizer& tokenizer, std::istream& request) {
  const std::string text = read_text(request);
  std::cout << least_milliseconds([&] { return tokenizer.encode(text); });
}

void serve(const char* path) {
  const Tokenizer tokenizer(path);
  for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
    std::istringstream request(line);
    std::string command;
    request >> command;
    if (command == "encode") encode(tokenizer, request);
    if (command == "decode") decode(tokenizer, request);
    if (command == "time-encode") time_encoding(tokenizer, request);
    if (command == "time-load") std::cout << least_milliseconds([&] { return Tokenizer(path); });
  }
}

}  // namespace
}  // namespace scoria

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::ios::sync_with_stdio(false);
  try {
    scoria::serve(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
