#include "text/jinja/functions.h"

#include <clocale>
#include <ctime>
#include <utility>

#include "text/jinja/printing.h"

namespace scoria::jinja {
namespace {

class Function final : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> body) : body_(std::move(body)) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

Value range(const Arguments& arguments) {
  const Parameters p(arguments, {"start", "stop", "step"}, 1);
  const ptrdiff_t start = p.given(1) ? p[0].index() : 0;
  const ptrdiff_t stop = p[p.given(1) ? 1 : 0].index();
  const ptrdiff_t step = p.given(2) ? p[2].index() : 1;
  if (step == 0) fault("a range's step cannot be zero");
  const ptrdiff_t length = std::max<ptrdiff_t>((stop - start + step + (step > 0 ? -1 : 1)) / step, 0);
  if (length > kMaxRangeLength)
    fault("a range of {} is longer than the limit of {}", length, kMaxRangeLength);
  std::vector<Value> items;
  items.reserve(length);
  for (ptrdiff_t i = 0; i < length; ++i) items.emplace_back(start + i * step);
  return Value::list(std::move(items), ListKind::range);
}

Value dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fault("expected one dict or list of pairs, and named arguments");
  std::vector<Entry> entries;
  for (const Value& source : arguments.positional) {
    source.require_defined();
    for (const Value& item : Items(source.if_dict() ? Value::list(pairs_of(*source.if_dict())) : source)) {
      const Items pair(item);
      if (pair.size() != 2) fault("expected a pair, but got {} items", pair.size());
      set_entry(entries, pair[0], pair[1]);
    }
  }
  for (const Entry& entry : arguments.named) set_entry(entries, entry.key, entry.value);
  return Value::dict(std::move(entries));
}

Value joiner(const Arguments& arguments) {
  const String separator = to_text(Parameters(arguments, {"sep"}).value_or(0, String(", ")));
  return make_function(
      [separator, next = String()](const Arguments&) mutable { return std::exchange(next, separator); });
}

Value raise_exception(const Arguments& arguments) {
  fault("{}", printable(to_text(Parameters(arguments, {"message"}, 1)[0]).view()));
}

// As datetime.now().strftime(format): local time without a zone, in English.
Value format_time(const String& format, std::chrono::system_clock::time_point now) {
  static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  const auto second = std::chrono::floor<std::chrono::seconds>(now);
  const std::time_t time = std::chrono::system_clock::to_time_t(second);
  std::tm local{};
  localtime_r(&time, &local);

  const std::string_view text = format.view();
  Budget::spend(64 + 16 * text.size());
  TextBuilder out;
  size_t done = 0;
  for (size_t at = 0; (at = text.find('%', done)) != std::string_view::npos;) {
    const size_t letter = text.find_first_not_of("-_0^#", at + 1);
    if (letter == std::string_view::npos) break;
    out.append(format.slice(done, at));
    done = letter + 1;
    if (text[letter] == 'f') {
      out.append(formatted("{:06}", (now - second) / std::chrono::microseconds(1)));
    } else if (text[letter] != 'z' && text[letter] != 'Z') {
      char field[64];
      const std::string directive(text.substr(at, done - at));
      out.append({field, strftime_l(field, sizeof field, directive.c_str(), &local, english)},
                 format.origin_at(at));
    }
  }
  out.append(format.slice(done));
  return out;
}

}  // namespace

Value make_function(std::function<Value(const Arguments&)> body) {
  return Value(std::make_shared<Function>(std::move(body)));
}

std::optional<Value> Namespace::attribute(std::string_view name) {
  const Value* value = find_entry(entries_, name);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

void Namespace::set(std::string_view name, Value value) {
  if (const Value* present = find_entry(entries_, name)) {
    *const_cast<Value*>(present) = std::move(value);
  } else {
    reserve(sizeof(Entry));
    entries_.push_back({String(name), std::move(value)});
  }
}

GlobalFunctions::~GlobalFunctions() {
  for (const std::shared_ptr<Namespace>& space : namespaces_) space->clear();
}

Value GlobalFunctions::make_namespace(const Arguments& arguments) {
  const Value initial = dict(arguments);
  const std::shared_ptr<Namespace> space = namespaces_.emplace_back(std::make_shared<Namespace>());
  for (const Entry& entry : initial.if_dict()->entries()) space->set(entry.key.string().view(), entry.value);
  return Value(space);
}

Value GlobalFunctions::find(std::string_view name) {
  if (name == "range") return make_function(range);
  if (name == "dict") return make_function(dict);
  if (name == "joiner") return make_function(joiner);
  if (name == "raise_exception") return make_function(raise_exception);
  if (name == "namespace")
    return make_function([this](const Arguments& given) { return make_namespace(given); });
  if (name != "strftime_now") return Undefined{name};
  return make_function([this](const Arguments& given) {
    return format_time(Parameters(given, {"format"}, 1)[0].string(), now_);
  });
}

}  // namespace scoria::jinja
