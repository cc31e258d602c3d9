#include "text/jinja/formatting.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/characters.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace scoria::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr int kMaxFieldSize = 10'000;

// How to write one field. Both languages come down to this.
struct Field {
  String fill;     // a space if empty
  char align = 0;  // < > ^, or = to fill after the sign; by the value's kind if 0
  char sign = 0;   // + or a space before numbers that are not negative
  char grouping = 0;
  int width = 0;
  int precision = -1;
  char type = 0;
};

bool is_one_of(char c, std::string_view options) {
  return options.find(c) != kNowhere;
}

// Removes and returns the first character if it is one of `options`; otherwise returns 0.
char take(std::string_view& text, std::string_view options) {
  if (text.empty() || !is_one_of(text[0], options)) return 0;
  const char taken = text[0];
  text.remove_prefix(1);
  return taken;
}

int take_size(std::string_view& text) {
  int size = 0;
  while (const char digit = take(text, "0123456789")) {
    size = size * 10 + (digit - '0');
    if (size > kMaxFieldSize) fault("a format's width or precision is over the limit of {}", kMaxFieldSize);
  }
  return size;
}

std::string unsigned_digits(const Value& value, const Field& field) {
  if (is_one_of(field.type, "dxXob")) {
    const int base = field.type == 'd' ? 10 : field.type == 'o' ? 8 : field.type == 'b' ? 2 : 16;
    const std::string digits = digits_of(value.integer(), base);
    return std::string(std::max<ptrdiff_t>(field.precision - std::ssize(digits), 0), '0') + digits;
  }
  const int precision = field.precision < 0 ? 6 : field.precision;
  const double magnitude = std::abs(value.real());
  Budget::spend(32 + precision);
  if (is_one_of(field.type, "fF")) return formatted("{:.{}f}", magnitude, precision);
  if (is_one_of(field.type, "eE")) return formatted("{:.{}e}", magnitude, precision);
  if (is_one_of(field.type, "gG")) return formatted("{:.{}g}", magnitude, precision);
  if (field.type == '%') return formatted("{:.{}f}%", magnitude * 100, precision);
  if (field.type != 0 || field.precision >= 0) fault("this format of a number is not supported");
  return std::string(to_repr(magnitude).view());
}

String format_number(const Value& value, Field field) {
  if (field.type == 0 && value.is_whole()) field.type = 'd';
  std::string text = unsigned_digits(value, field);
  if (is_one_of(field.type, "XEFG")) {
    for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  }
  if (field.grouping != 0) {
    for (size_t at = std::min(text.find_first_not_of("0123456789"), text.size()); at > 3;) {
      text.insert(at -= 3, 1, field.grouping);
    }
  }
  const char sign = std::signbit(value.real()) && !std::isnan(value.real()) ? '-' : field.sign;
  const String prefix(std::string_view(&sign, sign != 0 ? 1 : 0));
  if (field.align != '=') return prefix.followed_by(String(text));
  return prefix.followed_by(pad(String(text), field.width - std::ssize(prefix), field.fill, Side::left));
}

void write_field(const Value& value, Field field, TextBuilder& out) {
  if (field.fill.empty()) field.fill = String(" ");
  String text;
  const bool is_text = field.type == 's' || (field.type == 0 && !value.is_number());
  if (is_text) {
    text = value.string();
    Budget::spend_on_bytes(text.size());
    if (field.precision >= 0) text = text.slice(0, offset_of_character(text.view(), field.precision));
  } else {
    text = format_number(value, field);
  }
  if (field.align == '^') {
    text = pad(text, (field.width + length_of(text)) / 2, field.fill, Side::left);
  }
  const bool fills_right = is_one_of(field.align, "<^") || (is_text && field.align != '>');
  out.append(pad(text, field.width, field.fill, fills_right ? Side::right : Side::left));
}

// [flags][width][.precision]type
Field take_percent_field(std::string_view& text) {
  Field field{.align = '>'};
  bool zeros = false;
  while (const char flag = take(text, "-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '+' || (flag == ' ' && field.sign == 0)) field.sign = flag;
    zeros |= flag == '0';
  }
  field.width = take_size(text);
  if (take(text, ".")) field.precision = take_size(text);
  field.type = take(text, "srdixXoeEfFgG");
  if (field.type == 0) fault("the format is not supported at {}", printable(text));
  if (field.type == 'i') field.type = 'd';
  if (zeros && field.align == '>' && !is_one_of(field.type, "sr")) {
    field.fill = String("0");
    field.align = '=';
  }
  return field;
}

// [[fill]align][sign][0][width][grouping][.precision][type]
Field parse_brace_field(const String& spec) {
  std::string_view text = spec.view();
  Field field;
  const size_t fill_size = character_at(text, 0).size;
  if (fill_size < text.size() && is_one_of(text[fill_size], "<>^=")) {
    field.fill = spec.slice(0, fill_size);
    text.remove_prefix(fill_size);
  }
  field.align = take(text, "<>^=");
  field.sign = take(text, "+ ");
  if (take(text, "0") && field.fill.empty()) {
    field.fill = String("0");
    if (field.align == 0) field.align = '=';
  }
  field.width = take_size(text);
  field.grouping = take(text, ",_");
  if (take(text, ".")) field.precision = take_size(text);
  field.type = take(text, "sdxXobeEfFgG%");
  if (!text.empty()) fault("the format {} is not supported", printable(spec.view()));
  return field;
}

// name[.attribute...], where the name is a keyword, a position, or empty for the next position.
Value brace_argument(const String& path, const Arguments& arguments, size_t& next_position) {
  const std::vector<Value> parts = split(path, String("."), -1, Side::left);
  const std::string_view name = parts[0].string().view();
  const std::optional<Integer> position = name.empty() ? Integer(next_position++) : parse_integer(name, 10);
  const Value* argument = find_entry(arguments.named, name);
  if (position && *position >= 0 && *position < std::ssize(arguments.positional)) {
    argument = &arguments.positional[static_cast<size_t>(*position)];
  }
  if (argument == nullptr) fault("the format's field {} has no argument", printable(name));
  Value value = *argument;
  for (size_t i = 1; i < parts.size(); ++i) value = get_attribute(value, parts[i].string().view(), {});
  return value;
}

void write_brace_field(const String& body, const Arguments& arguments, size_t& next_position,
                       TextBuilder& out) {
  const size_t colon = std::min(body.view().find(':'), body.size());
  const size_t bang = std::min(body.view().find('!'), colon);
  Value value = brace_argument(body.slice(0, bang), arguments, next_position);
  const std::string_view conversion = body.view().substr(bang, colon - bang);
  if (conversion == "!r" || conversion == "!s") {
    value = conversion == "!r" ? to_repr(value) : to_text(value);
  } else if (!conversion.empty()) {
    fault("the format's conversion {} is not supported", printable(conversion));
  }
  if (colon + 1 >= body.size()) return print(value, out);
  write_field(value, parse_brace_field(body.slice(colon + 1)), out);
}

// Without the spaces around it, a plus sign, and single underscores between digits.
std::string plain_number(std::string_view text) {
  Budget::spend(text.size());
  text.remove_prefix(skip_spaces(text, 0));
  text = text.substr(0, skip_spaces_backwards(text, text.size()));
  if (!text.starts_with("+-")) take(text, "+");
  const auto digit_at = [&](size_t i) {
    return i < text.size() && is_alphanumeric(static_cast<uint8_t>(text[i]));
  };
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_' || i == 0 || !digit_at(i - 1) || !digit_at(i + 1)) result += text[i];
  }
  return result;
}

}  // namespace

String format_with_percents(const String& format, const Value& values) {
  const List* tuple = values.if_list();
  const bool is_tuple = tuple != nullptr && tuple->kind() == ListKind::tuple;
  std::span<const Value> unused = is_tuple ? tuple->items() : std::span(&values, 1);
  TextBuilder out;
  std::string_view text = format.view();
  Budget::spend(text.size());
  const auto offset = [&] { return format.size() - text.size(); };
  for (size_t at = 0; (at = text.find('%')) != kNowhere;) {
    const bool is_escape = text.substr(at, 2) == "%%";
    out.append(format.slice(offset(), offset() + at + (is_escape ? 1 : 0)));
    text.remove_prefix(at + (is_escape ? 2 : 1));
    if (is_escape) continue;

    const Value* argument = nullptr;
    if (const size_t close = text.starts_with('(') ? text.find(')') : kNowhere; close != kNowhere) {
      if (const Dict* dict = values.if_dict())
        argument = find_entry(dict->entries(), text.substr(1, close - 1));
      text.remove_prefix(close + 1);
    } else if (!unused.empty()) {
      argument = &unused.front();
      unused = unused.subspan(1);
    }
    if (argument == nullptr) fault("the format {} lacks an argument", printable(format.view()));
    Field field = take_percent_field(text);
    Value value = *argument;
    if (field.type == 'd' && value.kind() == Value::Kind::real) value = truncate(value.real());
    if (is_one_of(field.type, "sr")) {
      value = field.type == 'r' ? to_repr(value) : to_text(value);
      field.type = 's';
    }
    write_field(value, field, out);
  }
  out.append(format.slice(offset()));
  // Python lets anything with subscripts go unused, in case it is a mapping.
  const bool may_be_mapping =
      values.if_dict() != nullptr || values.is_undefined() || (tuple != nullptr && !is_tuple);
  if (!unused.empty() && !may_be_mapping)
    fault("the format {} has too many arguments", printable(format.view()));
  return std::move(out).to_string();
}

String format_with_braces(const String& format, const Arguments& arguments) {
  const std::string_view text = format.view();
  TextBuilder out;
  size_t next_position = 0;
  size_t done = 0;
  for (size_t at = 0; (at = text.find_first_of("{}", done)) != kNowhere;) {
    const bool is_escape = at + 1 < text.size() && text[at + 1] == text[at];
    out.append(format.slice(done, at + (is_escape ? 1 : 0)));
    const size_t close = is_escape ? at + 1 : text.find('}', at);
    if (close == at || close == kNowhere) fault("the format {} has an unmatched brace", printable(text));
    if (!is_escape) write_brace_field(format.slice(at + 1, close), arguments, next_position, out);
    done = close + 1;
  }
  out.append(format.slice(done));
  return std::move(out).to_string();
}

std::optional<Integer> parse_integer(std::string_view text, int base) {
  const std::string plain = plain_number(text);
  std::string_view digits = plain;
  const int sign = take(digits, "-") ? -1 : 1;
  if (digits.size() > 2 && digits[0] == '0') {
    const char letter = static_cast<char>(digits[1] | 0x20);
    const int announced = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : -1;
    if (announced > 0 && (base == 0 || base == announced)) {
      base = announced;
      digits.remove_prefix(2);
    }
  }
  if (base == 0) base = 10;
  if (digits.empty() || base < 2 || base > 36) return std::nullopt;
  Integer value = 0;
  for (const char& c : digits) {
    unsigned digit = 0;
    if (std::from_chars(&c, &c + 1, digit, base).ec != std::errc() ||
        __builtin_mul_overflow(value, base, &value) || __builtin_add_overflow(value, digit, &value)) {
      return std::nullopt;
    }
  }
  return sign * value;
}

std::optional<double> parse_real(std::string_view text) {
  const std::string plain = plain_number(text);
  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (error != std::errc() || end != plain.data() + plain.size()) return std::nullopt;
  return value;
}

Integer truncate(double value) {
  if (!(std::abs(value) < 0x1p127)) fault("cannot make an integer of {}", value);
  return static_cast<Integer>(value);
}

}  // namespace scoria::jinja
