#include "text/jinja/expression_parser.h"

#include <algorithm>

#include "text/jinja/filters.h"
#include "text/jinja/formatting.h"
#include "text/jinja/predicates.h"

namespace scoria::jinja {
namespace {

using Kind = Expression::Kind;

void add_operand(Expression& node, Expression operand) {
  node.height = std::max(node.height, operand.height + 1);
  if (node.height > kMaxExpressionHeight) {
    syntax_error(operand.line, formatted("an expression chains more than the limit of {} operations",
                                         kMaxExpressionHeight));
  }
  node.operands.push_back(std::move(operand));
}

Expression make(Kind kind, Expression operand) {
  Expression node{.kind = kind, .line = operand.line};
  add_operand(node, std::move(operand));
  return node;
}

Expression make(Kind kind, Expression left, Expression right) {
  Expression node = make(kind, std::move(left));
  add_operand(node, std::move(right));
  return node;
}

std::optional<Value> named_constant(std::string_view name) {
  if (name == "true" || name == "True") return true;
  if (name == "false" || name == "False") return false;
  if (name == "none" || name == "None") return None{};
  return std::nullopt;
}

}  // namespace

ExpressionParser::Nested::Nested(ExpressionParser& parser) : parser_(parser) {
  if (++parser.nesting_ > kMaxSyntaxNesting) {
    syntax_error(parser.peek().line,
                 formatted("it nests deeper than the limit of {} levels", kMaxSyntaxNesting));
  }
}

ExpressionParser::ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {
  for (Symbol symbol = 0; symbol < kCaptured; ++symbol) symbols_[names_[symbol]] = symbol;
}

bool ExpressionParser::is_at(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::sign) && token.text == text;
}

bool ExpressionParser::skip(std::string_view text) {
  const bool found = is_at(text);
  if (found) ++at_;
  return found;
}

void ExpressionParser::expect(std::string_view text) {
  if (!skip(text)) unexpected(printable(text));
}

const Token& ExpressionParser::expect(Token::Kind kind, std::string_view description) {
  if (peek().kind != kind) unexpected(description);
  return tokens_[at_++];
}

void ExpressionParser::unexpected(std::string_view expected) const {
  const std::string found = peek().kind == Token::Kind::end ? "the end" : printable(peek().text);
  syntax_error(peek().line, formatted("expected {}, but found {}", expected, found));
}

void ExpressionParser::refuse_unknown_builtins() const {
  if (unknown_builtins_.empty()) return;
  const Token& name = *unknown_builtins_.front();
  syntax_error(name.line, "unknown filter or test " + printable(name.text));
}

std::optional<Operator> ExpressionParser::skip_operator(std::span<const Sign> signs) {
  for (const Sign& sign : signs) {
    if (skip(sign.text)) return sign.op;
  }
  return std::nullopt;
}

Expression ExpressionParser::sequence(Expression (ExpressionParser::*element)()) {
  Expression first = (this->*element)();
  if (!is_at(",")) return first;
  Expression tuple = make(Kind::tuple, std::move(first));
  const auto is_over = [&] {
    return peek().kind == Token::Kind::close_output || peek().kind == Token::Kind::close_tag || is_at(")") ||
           is_at("in");
  };
  while (skip(",") && !is_over()) add_operand(tuple, (this->*element)());
  return tuple;
}

Expression ExpressionParser::target() {
  const Nested nested(*this);
  if (skip("(")) {
    Expression inner = sequence(&ExpressionParser::target);
    expect(")");
    return inner;
  }
  Expression name = variable();
  if (!skip(".")) return name;
  Expression attribute = make(Kind::attribute, std::move(name));
  attribute.name = expect(Token::Kind::name, "a name").text;
  return attribute;
}

Expression ExpressionParser::variable() {
  if (named_constant(peek().text)) unexpected("a variable");
  const Token& name = expect(Token::Kind::name, "a name");
  const auto [entry, is_new] = symbols_.try_emplace(name.text, static_cast<Symbol>(names_.size()));
  if (is_new) names_.push_back(name.text);
  if (entry->second < kCaptured) ++mentions_[entry->second];
  return {.kind = Kind::variable, .line = name.line, .symbol = entry->second, .name = name.text};
}

Expression ExpressionParser::expression() {
  const Nested nested(*this);
  const size_t unknown_before = unknown_builtins();
  Expression value = disjunction();
  while (skip("if")) {
    Expression condition = disjunction();
    value = make(Kind::conditional, std::move(condition), std::move(value));
    add_operand(value, skip("else") ? expression() : constant(Undefined{}));
    forgive_unknown_builtins_after(unknown_before);
  }
  return value;
}

Expression ExpressionParser::disjunction() {
  Expression left = conjunction();
  while (skip("or")) left = make(Kind::logical_or, std::move(left), conjunction());
  return left;
}

Expression ExpressionParser::conjunction() {
  Expression left = negation();
  while (skip("and")) left = make(Kind::logical_and, std::move(left), negation());
  return left;
}

Expression ExpressionParser::negation() {
  if (!skip("not")) return comparison();
  const Nested nested(*this);
  return make(Kind::logical_not, negation());
}

Expression ExpressionParser::comparison() {
  static constexpr Sign kSigns[] = {{"==", Operator::equal},  {"!=", Operator::not_equal},
                                    {"<", Operator::less},    {"<=", Operator::less_equal},
                                    {">", Operator::greater}, {">=", Operator::greater_equal},
                                    {"in", Operator::in}};
  Expression chain = make(Kind::comparison, binary(0));
  while (true) {
    const bool negated = is_at("in", 1) && skip("not");
    const std::optional<Operator> op = skip_operator(kSigns);
    if (!op) break;
    chain.operators.push_back(negated ? Operator::not_in : *op);
    add_operand(chain, binary(0));
  }
  return std::move(chain.operators.empty() ? chain.operands[0] : chain);
}

Expression ExpressionParser::binary(size_t level) {
  static constexpr Sign kSums[] = {{"+", Operator::add}, {"-", Operator::subtract}};
  static constexpr Sign kJoins[] = {{"~", Operator::concatenate}};
  static constexpr Sign kProducts[] = {{"*", Operator::multiply},
                                       {"/", Operator::divide},
                                       {"//", Operator::floor_divide},
                                       {"%", Operator::modulo}};
  static constexpr Sign kPowers[] = {{"**", Operator::power}};
  static constexpr std::span<const Sign> kLoosestFirst[] = {kSums, kJoins, kProducts, kPowers};

  if (level == std::size(kLoosestFirst)) return with_filters(signed_value());
  Expression left = binary(level + 1);
  while (const std::optional<Operator> op = skip_operator(kLoosestFirst[level])) {
    left = make(Kind::binary, std::move(left), binary(level + 1));
    left.operators.push_back(*op);
  }
  return left;
}

Expression ExpressionParser::signed_value() {
  const Kind kind = is_at("-") ? Kind::negative : Kind::positive;
  if (!skip("-") && !skip("+")) return with_suffixes(primary());
  const Nested nested(*this);
  return make(kind, signed_value());
}

Expression ExpressionParser::with_filters(Expression subject) {
  while (true) {
    if (skip("|")) {
      subject = filter(std::move(subject));
    } else if (skip("is")) {
      subject = test(std::move(subject));
    } else if (is_at("(")) {
      subject = make(Kind::call, std::move(subject));
      add_arguments(subject);
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::with_suffixes(Expression subject) {
  while (true) {
    if (skip(".")) {
      if (peek().kind == Token::Kind::integer) {
        subject = make(Kind::item, std::move(subject), primary());
      } else {
        subject = make(Kind::attribute, std::move(subject));
        subject.name = expect(Token::Kind::name, "a name").text;
      }
    } else if (skip("[")) {
      subject = subscript(std::move(subject));
      expect("]");
    } else if (is_at("(")) {
      subject = make(Kind::call, std::move(subject));
      add_arguments(subject);
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::constant(Value value) const {
  return {.line = peek().line, .constant = std::move(value)};
}

Expression ExpressionParser::primary() {
  const Token& token = peek();
  std::optional<Value> value;
  switch (token.kind) {
    case Token::Kind::name:
      value = named_constant(token.text);
      if (!value) return variable();
      break;
    case Token::Kind::integer: value = parse_integer(token.text, 0); break;
    case Token::Kind::real: value = parse_real(token.text); break;
    case Token::Kind::string: {
      std::string text;
      for (; peek().kind == Token::Kind::string; ++at_) text += peek().text;
      return constant(String(text));
    }
    default:
      if (skip("[")) return collection(Kind::list, "]");
      if (skip("{")) return collection(Kind::dict, "}");
      if (!skip("(")) unexpected("a value");
      Expression inner = is_at(")") ? Expression{.kind = Kind::tuple, .line = token.line} : sequence();
      expect(")");
      return inner;
  }
  if (!value) unexpected("a number within range");
  ++at_;
  return constant(*std::move(value));
}

Expression ExpressionParser::collection(Kind kind, std::string_view closer) {
  Expression node{.kind = kind, .line = peek().line};
  while (!is_at(closer)) {
    add_operand(node, expression());
    if (kind == Kind::dict) {
      expect(":");
      add_operand(node, expression());
    }
    if (!skip(",")) break;
  }
  expect(closer);
  return node;
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return is_at(":") || is_at("]") ? constant(None{}) : expression(); };
  Expression node = make(Kind::item, std::move(subject), is_at(":") ? constant(None{}) : sequence());
  if (skip(":")) {
    node.kind = Kind::slice;
    add_operand(node, bound());
    add_operand(node, skip(":") ? bound() : constant(None{}));
  } else if (const String* key = node.operands[1].constant.if_string();
             key && node.operands[1].kind == Kind::constant) {
    node.name = key->view();
  }
  return node;
}

Expression ExpressionParser::builtin(Expression subject, Builtin (*find)(std::string_view)) {
  const Token& name = expect(Token::Kind::name, "the name of a filter or a test");
  Expression node = make(Kind::builtin, std::move(subject));
  node.name = name.text;
  node.builtin = find(name.text);
  if (node.builtin == nullptr) unknown_builtins_.push_back(&name);
  return node;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression node = builtin(std::move(subject), find_filter);
  if (is_at("(")) add_arguments(node);
  return node;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = skip("not");
  Expression node = builtin(std::move(subject), find_test);
  const Token::Kind next = peek().kind;
  const bool value_follows = next == Token::Kind::name || next == Token::Kind::string ||
                             next == Token::Kind::integer || next == Token::Kind::real || is_at("[") ||
                             is_at("{");
  if (is_at("(")) {
    add_arguments(node);
  } else if (value_follows && !is_at("else") && !is_at("or") && !is_at("and")) {
    add_operand(node, with_suffixes(primary()));
  }
  return negated ? make(Kind::logical_not, std::move(node)) : std::move(node);
}

void ExpressionParser::add_arguments(Expression& call) {
  expect("(");
  bool has_named = false;
  while (!is_at(")")) {
    if (peek().kind == Token::Kind::name && is_at("=", 1)) {
      const String name(peek().text);
      at_ += 2;
      add_operand(call, make(Kind::named, expression()));
      call.operands.back().constant = name;
      has_named = true;
    } else if (skip("**")) {
      add_operand(call, make(Kind::spread_named, expression()));
    } else if (skip("*")) {
      add_operand(call, make(Kind::spread, expression()));
    } else {
      if (has_named) unexpected("a named argument");
      add_operand(call, expression());
    }
    if (!skip(",")) break;
  }
  expect(")");
}

}  // namespace scoria::jinja
