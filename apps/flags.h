// How a command declares its flags, without the cost of including the library that parses them.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::cli {

struct Flag {
  std::string names;  // "--max-tokens,-m"; a name without dashes makes it positional too
  std::string value;  // what the help calls the value; empty for a switch
  std::string help;
  bool required = false;
  // Called for each occurrence, in order. A switch gets "true" or "false".
  std::function<void(const std::string&)> read;
  bool takes_several = false;  // values after one name
};

// These throw `invalid_argument`, naming the flag. Both ends of a range are allowed.
int64_t parse_integer(std::string_view flag, std::string_view text, int64_t lowest, int64_t highest);
double parse_real(std::string_view flag, std::string_view text, double lowest, double highest);
bool parse_boolean(std::string_view flag, std::string_view text);
// "4096", "1.5GB" or "512MiB".
int64_t parse_bytes(std::string_view flag, std::string_view text);

// Each call binds a flag to a variable, which must last until the command has run.
class Flags {
 public:
  void add(Flag flag) { flags_.push_back(std::move(flag)); }

  // "--thing,!--no-thing" gives a switch its opposite.
  void toggle(const std::string& names, bool& target, const std::string& help);

  template <typename Target>  // a string or an optional one
  void text(const std::string& names, const std::string& value, Target& target, const std::string& help,
            bool required = false) {
    add({.names = names,
         .value = value,
         .help = help,
         .required = required,
         .read = [&target](const std::string& given) { target = given; }});
  }

  // A flag that may be repeated.
  void list(const std::string& names, const std::string& value, std::vector<std::string>& target,
            const std::string& help) {
    add({.names = names,
         .value = value,
         .help = help + ". May be repeated",
         .read = [&target](const std::string& given) { target.push_back(given); }});
  }

  template <typename Target, typename Number>  // a Number or an optional one
  void number(const std::string& names, Target& target, Number lowest, Number highest,
              const std::string& help) {
    add({.names = names,
         .value = std::integral<Number> ? "N" : "X",
         .help = help,
         .read = [&target, lowest, highest,
                  name = names.substr(0, names.find(','))](const std::string& given) {
           if constexpr (std::integral<Number>) {
             target = static_cast<Number>(parse_integer(name, given, lowest, highest));
           } else {
             target = static_cast<Number>(parse_real(name, given, lowest, highest));
           }
         }});
  }

  template <typename Target>  // an int64_t or an optional one
  void bytes(const std::string& name, Target& target, const std::string& help) {
    add({.names = name, .value = "SIZE", .help = help, .read = [&target, name](const std::string& given) {
           target = parse_bytes(name, given);
         }});
  }

  void json(bool& target) { toggle("--json", target, "Print the result as one JSON value"); }

  const std::vector<Flag>& all() const { return flags_; }

 private:
  std::vector<Flag> flags_;
};

}  // namespace scoria::cli
