#include "text/grammar/values.h"

#include <algorithm>

namespace scoria::grammar {
namespace {

using Kind = Edge::Kind;

constexpr std::string_view kGemmaQuote = "<|\"|>";
constexpr std::string_view kXmlValueEnds[] = {"</parameter>", "</function>"};
constexpr const char* kBareKey = R"(^[A-Za-z_$][-\w.$]*$)";

// How the members of an object are set out.
enum class Layout : uint8_t { json, gemma, keywords, parameters };

std::string single_quoted(std::string_view text) {
  const std::string json = json_string(text);
  std::string quoted = "'";
  for (size_t i = 1; i + 1 < json.size(); ++i) {
    const bool is_escape = json[i] == '\\';
    if (is_escape) ++i;
    if (is_escape ? json[i] != '"' : json[i] == '\'') quoted += '\\';
    quoted += json[i];
  }
  return quoted + "'";
}

// A bare string in XML must not read as a value of this shape.
const char* look_alikes(const Shape& shape) {
  if (std::holds_alternative<ArrayShape>(shape)) return R"(^(?!\[[^]*\]$))";
  if (std::holds_alternative<ObjectShape>(shape)) return R"(^(?!\{[^]*\}$))";
  const auto* constant = std::get_if<Constant>(&shape);
  if (std::holds_alternative<NumberShape>(shape) ||
      (constant != nullptr && constant->kind == Constant::Kind::number)) {
    return R"(^(?!-?[0-9][-+.0-9eE]*$))";
  }
  return nullptr;  // true, false and null fit wherever they are read as such
}

class Writer {
 public:
  Writer(Builder& builder, const Schema& schema, Notation notation, bool keeps_order)
      : builder_(builder),
        grammar_(builder.grammar),
        schema_(schema),
        notation_(notation),
        keeps_order_(keeps_order) {
    if (notation == Notation::xml) spellable_ = without(kXmlValueEnds);
    if (notation == Notation::gemma) spellable_ = without({&kGemmaQuote, 1});
  }

  State answer() { return finished(rule(Schema::kRoot, false)); }

  State arguments() {
    const Layout layout = notation_ == Notation::xml      ? Layout::parameters
                          : notation_ == Notation::python ? Layout::keywords
                                                          : inner_layout();
    const State start = grammar_.add_state();
    bool has_object = false;
    for (const Shape& shape : schema_.nodes[Schema::kRoot]) {
      if (const auto* object = std::get_if<ObjectShape>(&shape)) {
        add_object(start, *object, layout);
        has_object = true;
      }
    }
    if (!has_object) fail(ErrorKind::invalid_argument, "no object fits it");
    return finished(start);
  }

 private:
  // A node, and whether it is the whole value of an XML parameter.
  using Use = std::pair<NodeId, bool>;

  Layout inner_layout() const { return notation_ == Notation::gemma ? Layout::gemma : Layout::json; }

  State rule(NodeId node, bool is_bare) {
    const auto [entry, is_new] = rules_.try_emplace({node, is_bare});
    if (is_new) {
      entry->second = grammar_.add_state();
      pending_.push_back(entry->first);
    }
    return entry->second;
  }

  State finished(State start) {
    while (!pending_.empty()) {
      const Use use = pending_.back();
      pending_.pop_back();
      add_node(rules_[use], use.first, use.second);
    }
    return start;
  }

  void add_node(State start, NodeId node, bool is_bare) {
    std::vector<std::string> unlike;
    for (const Shape& shape : schema_.nodes[node]) {
      const char* pattern = is_bare && node != schema_.anything ? look_alikes(shape) : nullptr;
      if (pattern != nullptr && std::ranges::count(unlike, pattern) == 0) unlike.emplace_back(pattern);
    }
    std::vector<const Constant*> constants;
    for (const Shape& shape : schema_.nodes[node]) {
      if (const auto* constant = std::get_if<Constant>(&shape)) {
        constants.push_back(constant);
      } else if (const auto* number = std::get_if<NumberShape>(&shape)) {
        grammar_.skip(start, builder_.number_rule(*number));
      } else if (const auto* text = std::get_if<TextShape>(&shape)) {
        grammar_.skip(is_bare ? unquoted(start, *text, Escaping::none, unlike) : quoted(start, *text),
                      Grammar::kReturn);
      } else if (const auto* array = std::get_if<ArrayShape>(&shape)) {
        add_array(start, *array);
      } else {
        add_object(start, std::get<ObjectShape>(shape), inner_layout());
      }
    }
    if (!constants.empty()) grammar_.skip(one_of(start, constants, is_bare), Grammar::kReturn);
    builder_.account();
  }

  // Strings and constants.

  State unquoted(State from, TextShape shape, Escaping escaping,
                 const std::vector<std::string>& further = {}) {
    shape.patterns.insert(shape.patterns.end(), further.begin(), further.end());
    if (!spellable_.empty()) shape.patterns.push_back(spellable_);
    if (!builder_.patterns.is_satisfiable(shape)) {
      fail(ErrorKind::invalid_argument, "this model's calls cannot spell the strings that fit {}",
           printable(shape.patterns[0]));
    }
    return grammar_.call(from, builder_.text_rule(shape, escaping));
  }

  State quoted(State from, const TextShape& shape) {
    if (notation_ == Notation::gemma) {
      return builder_.marker(unquoted(builder_.marker(from, kGemmaQuote), shape, Escaping::none),
                             kGemmaQuote);
    }
    const State to = grammar_.read(unquoted(grammar_.read(from, "\""), shape, Escaping::json), "\"");
    if (notation_ == Notation::python) {
      grammar_.skip(grammar_.read(unquoted(grammar_.read(from, "'"), shape, Escaping::single_quotes), "'"),
                    to);
    }
    return to;
  }

  void require_spellable(const std::string& text, std::string_view forbidden_bytes = {}) {
    if (text.find_first_of(forbidden_bytes) != std::string::npos ||
        (!spellable_.empty() && !builder_.patterns.matches({{spellable_}}, text))) {
      fail(ErrorKind::invalid_argument, "this model's calls cannot spell {}", printable(text));
    }
  }

  State one_of(State from, const std::vector<const Constant*>& constants, bool is_bare) {
    std::vector<std::string> words;
    std::vector<std::string> in_gemma_quotes;
    for (const Constant* constant : constants) {
      const std::string& text = constant->text;
      if (constant->kind != Constant::Kind::string) {
        words.push_back(text);
        if (constant->kind == Constant::Kind::number || (!is_bare && notation_ != Notation::python)) continue;
        words.emplace_back(text == "null" ? "None" : text == "true" ? "True" : "False");
        continue;
      }
      require_spellable(text);
      if (notation_ == Notation::gemma) {
        in_gemma_quotes.push_back(text);
      } else {
        words.push_back(is_bare ? text : json_string(text));
        if (notation_ == Notation::python) words.push_back(single_quoted(text));
      }
    }
    const State to = builder_.one_of(from, std::move(words));
    if (!in_gemma_quotes.empty()) {
      const State inside = builder_.one_of(builder_.marker(from, kGemmaQuote), std::move(in_gemma_quotes));
      grammar_.skip(builder_.marker(inside, kGemmaQuote), to);
    }
    return to;
  }

  // Punctuation.

  State space(State from) { return notation_ == Notation::gemma ? from : builder_.space(from); }
  State comma(State from) { return space(grammar_.read(from, ",")); }
  void close(State from, std::string_view bracket) {
    grammar_.skip(grammar_.read(from, bracket), Grammar::kReturn);
  }

  // Arrays. A comma is allowed only once it is certain that an item may follow.

  void add_array(State start, const ArrayShape& array) {
    const State opened = grammar_.read(start, "[");
    const State last = grammar_.add_state();
    close(space(last), "]");
    if (array.length.min == 0) close(opened, "]");

    const auto listed = std::ssize(array.first_items);
    State after = opened;
    for (int i = 0; i < listed; ++i) {
      after = grammar_.call(i == 0 ? space(after) : comma(after), rule(array.first_items[i], false));
      if (i + 1 >= array.length.min) grammar_.skip(after, last);
    }
    if (!array.other_items) return;

    const bool is_bounded = array.length.max != CountRange::kUnbounded;
    const CountRange others{std::max<int64_t>(array.length.min - listed, 0),
                            array.length.max - (is_bounded ? listed : 0)};
    Edge one_more;
    Edge enough{Kind::counted, static_cast<int32_t>(others.min), 0, last};
    if (array.is_unique) {
      one_more = {Kind::claimed_fewer, static_cast<int32_t>(others.max)};
      enough.kind = Kind::claimed_at_least;
    } else if (others != CountRange{}) {
      one_more = {Kind::count, grammar_.add_limit(LengthLimit(others))};
    }
    const State item = grammar_.add_state();
    const State entered = grammar_.add(after, one_more);
    grammar_.skip(listed == 0 ? space(entered) : comma(entered), item);
    after = array.is_unique ? unused_constant(item, *array.other_items)
                            : grammar_.call(item, rule(*array.other_items, false));
    grammar_.skip(comma(grammar_.add(after, one_more)), item);
    grammar_.link(after, enough);
  }

  State unused_constant(State from, NodeId node) {
    const State to = grammar_.add_state();
    int number = 0;
    for (const Shape& shape : schema_.nodes[node]) {
      grammar_.skip(one_of(grammar_.add(from, {Kind::claim, number++}), {&std::get<Constant>(shape)}, false),
                    to);
    }
    return to;
  }

  // Objects.

  State separator(State from, Layout layout) { return layout == Layout::parameters ? from : comma(from); }

  State declared_key(State from, const std::string& name, Layout layout) {
    if (layout == Layout::parameters) {
      require_spellable(name, "<>\n");
      return grammar_.read(from, "<parameter=" + name);
    }
    if (layout != Layout::json && builder_.patterns.matches({{kBareKey}}, name))
      return grammar_.read(from, name);
    if (layout == Layout::gemma) require_spellable(name, "<");
    const Constant key{Constant::Kind::string, name};
    return one_of(from, {&key}, false);
  }

  State extra_key(State from, const ObjectShape& object, Layout layout) {
    if (layout == Layout::parameters) from = grammar_.read(from, "<parameter=");
    const State to = grammar_.add_state();
    for (const TextShape& keys : object.extra_keys) {
      // Gemma has no quotes for its keys, and they cannot hold what would end one.
      const char* bare =
          layout == Layout::keywords ? kBareKey : R"(^(?![ "'\]])[^\x00-\x1f:,{}<>]*[^\x00- :,{}<>]$)";
      grammar_.skip(
          layout == Layout::json ? quoted(from, keys) : unquoted(from, keys, Escaping::none, {bare}), to);
    }
    return to;
  }

  // What follows a key.
  State assignment(State from, NodeId value, Layout layout) {
    switch (layout) {
      case Layout::json: from = builder_.optional(grammar_.read(from, ":"), " "); break;
      case Layout::gemma: from = grammar_.read(from, ":"); break;
      case Layout::keywords: from = grammar_.read(from, "="); break;
      case Layout::parameters:
        return grammar_.read(grammar_.call(grammar_.read(from, ">\n"), rule(value, true)),
                             "\n</parameter>\n");
    }
    return grammar_.call(from, rule(value, false));
  }

  State member(State from, const ObjectShape::Property& property, Layout layout) {
    return assignment(declared_key(from, property.name, layout), property.value, layout);
  }

  State extra_member(State from, const ObjectShape& object, Layout layout) {
    return assignment(extra_key(from, object, layout), object.extra_value, layout);
  }

  void add_object(State start, const ObjectShape& object, Layout layout) {
    const std::string_view brackets = layout == Layout::parameters ? ""
                                      : layout == Layout::keywords ? "()"
                                                                   : "{}";
    const auto padded = [&](State from) { return layout == Layout::json ? space(from) : from; };
    const State opened = grammar_.read(start, brackets.substr(0, 1));
    const std::string_view closer = brackets.substr(brackets.size() / 2);
    if (object.may_be_empty && std::ranges::none_of(object.properties, &ObjectShape::Property::is_required)) {
      close(opened, closer);
    }
    if (object.properties.empty() && object.extra_keys.empty()) return;

    // A state of its own, because members loop back to it.
    const State first = grammar_.add(padded(opened), {});
    const bool needs_order = keeps_order_ || object.properties.size() > Grammar::kMaxClaims ||
                             object.max_extras != CountRange::kUnbounded;
    close(padded(needs_order ? members_in_order(first, object, layout)
                             : members_in_any_order(first, object, layout)),
          closer);
    builder_.account();
  }

  State members_in_order(State next, const ObjectShape& object, Layout layout) {
    const auto& properties = object.properties;
    const bool has_extras = !object.extra_keys.empty();
    const auto last_required =
        std::find_if(properties.rbegin(), properties.rend(), [](const auto& p) { return p.is_required; });
    const State last = grammar_.add_state();
    for (auto property = properties.begin(); property != properties.end(); ++property) {
      const State after = member(next, *property, layout);
      if (property + 1 >= last_required.base()) grammar_.skip(after, last);
      if (property + 1 == properties.end() && !has_extras) break;
      const State later = grammar_.add_state();
      grammar_.skip(separator(after, layout), later);
      if (!property->is_required) grammar_.skip(next, later);
      next = later;
    }
    if (has_extras) {
      const Edge one_more{Kind::count, grammar_.add_limit(LengthLimit({.max = object.max_extras}))};
      const State extra = grammar_.add(next, one_more);
      const State after = extra_member(extra, object, layout);
      grammar_.skip(separator(grammar_.add(after, one_more), layout), extra);
      grammar_.skip(after, last);
    }
    return last;
  }

  State members_in_any_order(State next, const ObjectShape& object, Layout layout) {
    const auto count = static_cast<int32_t>(object.properties.size());
    const State after = grammar_.add_state();
    uint64_t required = 0;
    for (int32_t i = 0; i < count; ++i) {
      grammar_.skip(member(grammar_.add(next, {Kind::claim, i}), object.properties[i], layout), after);
      if (object.properties[i].is_required) required |= uint64_t{1} << i;
    }
    const bool has_extras = !object.extra_keys.empty();
    if (has_extras) grammar_.skip(extra_member(next, object, layout), after);
    grammar_.skip(separator(has_extras ? after : grammar_.add(after, {Kind::claimed_fewer, count}), layout),
                  next);
    return grammar_.add(
        after, {Kind::claimed_all, static_cast<int32_t>(required), static_cast<int32_t>(required >> 32)});
  }

  Builder& builder_;
  Grammar& grammar_;
  const Schema& schema_;
  Notation notation_;
  bool keeps_order_;
  std::string spellable_;  // a pattern that all strings must fit, or empty
  std::map<Use, State> rules_;
  std::vector<Use> pending_;
};

}  // namespace

State answer_rule(Builder& builder, const Schema& schema) {
  return Writer(builder, schema, Notation::json, true).answer();
}

State arguments_rule(Builder& builder, const Schema& schema, Notation notation) {
  return Writer(builder, schema, notation, false).arguments();
}

}  // namespace scoria::grammar
