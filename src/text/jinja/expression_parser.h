// Reads tokens as expressions, with Jinja's precedences.
#pragma once

#include <array>
#include <unordered_map>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace scoria::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens);

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  // `text` is a name or a sign.
  bool is_at(std::string_view text, size_t ahead = 0) const;
  bool skip(std::string_view text);
  void expect(std::string_view text);
  const Token& expect(Token::Kind kind, std::string_view description);
  [[noreturn]] void unexpected(std::string_view expected) const;

  Expression expression();
  Expression disjunction();  // an expression short of an inline `if`
  // One `element`, or a tuple of them if commas follow.
  Expression sequence(Expression (ExpressionParser::*element)() = &ExpressionParser::expression);
  Expression target();
  Expression variable();
  Expression filter(Expression subject);  // from its name on

  // Jinja refuses an unknown filter or test at once, except under a condition, where it may never be reached.
  size_t unknown_builtins() const { return unknown_builtins_.size(); }
  void forgive_unknown_builtins_after(size_t count) { unknown_builtins_.resize(count); }
  void refuse_unknown_builtins() const;

  // How often each of the language's own variables has come up so far.
  const std::array<int, kCaptured>& mentions() const { return mentions_; }
  std::vector<std::string> take_names() { return std::move(names_); }

  // One level of nesting while it lives.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    ~Nested() { --parser_.nesting_; }

   private:
    ExpressionParser& parser_;
  };

 private:
  struct Sign {
    std::string_view text;
    Operator op;
  };

  std::optional<Operator> skip_operator(std::span<const Sign> signs);
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression binary(size_t level);
  Expression signed_value();
  Expression with_filters(Expression subject);
  Expression with_suffixes(Expression subject);
  Expression primary();
  Expression constant(Value value) const;
  Expression collection(Expression::Kind kind, std::string_view closer);
  Expression subscript(Expression subject);
  Expression test(Expression subject);
  Expression builtin(Expression subject, Builtin (*find)(std::string_view));
  void add_arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_ = 0;
  std::vector<std::string> names_ = {"loop", "caller", "varargs", "kwargs", ""};
  std::unordered_map<std::string, Symbol> symbols_;
  std::array<int, kCaptured> mentions_{};
  std::vector<const Token*> unknown_builtins_;
};

}  // namespace scoria::jinja
