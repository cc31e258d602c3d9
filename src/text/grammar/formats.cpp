#include "text/grammar/formats.h"

#include <map>
#include <string>

namespace scoria::grammar {
namespace {

constexpr int kMaxHostnameLength = 253;
constexpr int kMaxEmailLength = 254;

std::string date() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  return R"(((?!0000)\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
         R"((\d\d)" +
         fourth + "|" + fourth + "00)-02-29)";
}

std::string duration() {
  const auto unit = [](const char* letter) { return std::string(R"(\d{1,9})") + letter; };
  const auto optional = [&](const char* letter) { return "(" + unit(letter) + ")?"; };
  return "P(" + unit("W") + "|(?=.)" + optional("Y") + optional("M") + optional("D") + "(T(?=.)" +
         optional("H") + optional("M") + optional("S") + ")?)";
}

// Eight groups, or fewer around "::".
std::string ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int fewest, int most) {
    return formatted("{0}(:{0}){{{1},{2}}}", group, fewest - 1, most - 1);
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before <= 7; ++before) {
    pattern += "|" + (before > 0 ? groups(before, before) : "") + "::";
    if (before < 7) pattern += "(" + groups(1, 7 - before) + ")?";
  }
  return pattern;
}

std::string uuid(const std::string& version, const std::string& variant) {
  return formatted("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

std::map<std::string, TextShape, std::less<>> known_formats() {
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[-+]([01]\d|2[0-3]):[0-5]\d))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string label = "[a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?";
  const std::string word = "[-a-zA-Z0-9_%+']+";
  const std::string email = word + R"((\.)" + word + R"()*@([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\.)+[a-zA-Z]{2,24})";
  const std::string in_path = "([-a-zA-Z0-9._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})";
  const std::string path = "(/" + in_path + "*)*";
  const std::string query = R"((\?()" + in_path + "|[/?])*)?(#(" + in_path + "|[/?])*)?";
  const std::string host = R"([a-zA-Z0-9]+([-.][a-zA-Z0-9]+)*(:[1-5]?\d{1,4})?)";
  const std::string uri = "[a-z][-a-z0-9+.]{0,31}:(//" + host + "|//(?=/)|" + in_path + "+)" + path + query;
  const std::string reference = uri + "|(?!//)[-a-zA-Z0-9._~]*" + path + query;
  const std::string pointer = "(/([^~/]|~[01])*)*";

  std::map<std::string, TextShape, std::less<>> formats;
  const auto define = [&](std::initializer_list<std::string> names, const std::string& pattern,
                          int64_t max_length = CountRange::kUnbounded) {
    for (const std::string& name : names) formats[name] = {{"^(" + pattern + ")$"}, {.max = max_length}};
  };
  define({"date"}, date());
  define({"time"}, time);
  define({"date-time"}, date() + "T" + time);
  define({"duration"}, duration());
  define({"email", "idn-email"}, email, kMaxEmailLength);
  define({"hostname", "idn-hostname"}, label + R"((\.)" + label + ")*", kMaxHostnameLength);
  define({"ipv4"}, octet + R"((\.)" + octet + "){3}");
  define({"ipv6"}, ipv6());
  define({"uri", "iri"}, uri);
  define({"uri-reference", "iri-reference"}, reference);
  define({"json-pointer"}, pointer);
  define({"relative-json-pointer"}, "(0|[1-9]{1,4})(#|" + pointer + ")");
  define({"uuid"}, uuid("[0-9a-fA-F]", "[0-9a-fA-F]"));
  // Pydantic's names.
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"})
    define({"uuid" + version}, uuid(version, "[89abAB]"));
  return formats;
}

}  // namespace

std::optional<TextShape> format_shape(std::string_view name) {
  if (name == "regex" || name == "uri-template") return std::nullopt;
  static const auto formats = known_formats();
  const auto found = formats.find(name);
  return found == formats.end() ? TextShape{} : found->second;
}

}  // namespace scoria::grammar
