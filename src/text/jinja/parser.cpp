#include "text/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "text/jinja/expression_parser.h"

namespace scoria::jinja {
namespace {

using Kind = Statement::Kind;

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(tokenize(source)) {}

  Program run() {
    Block body = statements({});
    in_.refuse_unknown_builtins();
    return {.body = std::move(body), .names = in_.take_names()};
  }

 private:
  // Up to the name of a tag among `enders`, or to the end if there are none.
  Block statements(std::initializer_list<std::string_view> enders) {
    const ExpressionParser::Nested nested(in_);
    Block block;
    while (in_.peek().kind != Token::Kind::end) {
      const Token& token = in_.expect(in_.peek().kind, "");
      Statement statement{.kind = Kind::output, .line = token.line};
      if (token.kind == Token::Kind::text) {
        statement.expressions.push_back({.line = token.line, .constant = String(token.text)});
      } else if (token.kind == Token::Kind::open_output) {
        statement.expressions.push_back(in_.sequence());
        in_.expect(Token::Kind::close_output, "'}}'");
      } else if (std::ranges::any_of(enders, [&](std::string_view name) { return in_.is_at(name); })) {
        return block;
      } else {
        read_tag(statement);
        in_.expect(Token::Kind::close_tag, "'%}'");
      }
      block.push_back(std::move(statement));
    }
    if (enders.size() > 0) in_.unexpected(printable(*std::rbegin(enders)));
    return block;
  }

  // Closes the tag that is being read, and reads the block that it opens.
  Block block_until(std::initializer_list<std::string_view> enders) {
    in_.skip(":");
    in_.expect(Token::Kind::close_tag, "'%}'");
    return statements(enders);
  }

  void read_last_block(Statement& statement, std::string_view ender) {
    statement.blocks.push_back(block_until({ender}));
    in_.expect(ender);
  }

  void read_tag(Statement& statement) {
    const std::string& name = in_.expect(Token::Kind::name, "the name of a tag").text;
    if (name == "if") return read_branch(statement);
    if (name == "for") return read_loop(statement);
    if (name == "set") return read_set(statement);
    if (name == "filter") return read_filter(statement);
    if (name == "with") return read_with(statement);
    if (name == "macro") return read_macro(statement);
    if (name == "call") return read_call(statement);
    if (name == "generation") {  // marks text for training, and is otherwise only a scope
      statement.kind = Kind::with;
      return read_last_block(statement, "endgeneration");
    }
    if (name != "break" && name != "continue") {
      syntax_error(statement.line, formatted("the tag {} is unknown or out of place", printable(name)));
    }
    if (!is_in_loop_) syntax_error(statement.line, formatted("`{}` is outside a loop", name));
    statement.kind = name == "break" ? Kind::break_loop : Kind::continue_loop;
  }

  void read_branch(Statement& statement) {
    statement.kind = Kind::branch;
    const size_t unknown_before = in_.unknown_builtins();
    do {
      statement.expressions.push_back(in_.sequence(&ExpressionParser::disjunction));
      statement.blocks.push_back(block_until({"elif", "else", "endif"}));
    } while (in_.skip("elif"));
    if (in_.skip("else")) statement.blocks.push_back(block_until({"endif"}));
    in_.expect("endif");
    in_.forgive_unknown_builtins_after(unknown_before);
  }

  void read_loop(Statement& statement) {
    statement.kind = Kind::loop;
    statement.expressions.push_back(in_.sequence(&ExpressionParser::target));
    in_.expect("in");
    statement.expressions.push_back(in_.sequence(&ExpressionParser::disjunction));
    if (in_.skip("if")) statement.expressions.push_back(in_.expression());
    statement.is_recursive = in_.skip("recursive");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    statement.blocks.push_back(block_until({"else", "endfor"}));
    is_in_loop_ = was_in_loop && !statement.is_recursive;
    statement.blocks.push_back(in_.skip("else") ? block_until({"endfor"}) : Block());
    is_in_loop_ = was_in_loop;
    in_.expect("endfor");
  }

  Expression captured() const {
    return {.kind = Expression::Kind::variable, .line = in_.peek().line, .symbol = kCaptured};
  }

  Expression with_piped_filters(Expression subject) {
    while (in_.skip("|")) subject = in_.filter(std::move(subject));
    return subject;
  }

  void read_set(Statement& statement) {
    statement.expressions.push_back(in_.sequence(&ExpressionParser::target));
    statement.kind = in_.skip("=") ? Kind::set : Kind::set_block;
    statement.expressions.push_back(statement.kind == Kind::set ? in_.sequence()
                                                                : with_piped_filters(captured()));
    if (statement.kind == Kind::set_block) read_last_block(statement, "endset");
  }

  void read_filter(Statement& statement) {
    statement.kind = Kind::filter;
    statement.expressions.push_back(with_piped_filters(in_.filter(captured())));
    read_last_block(statement, "endfilter");
  }

  void read_with(Statement& statement) {
    statement.kind = Kind::with;
    while (in_.peek().kind != Token::Kind::close_tag) {
      if (!statement.expressions.empty()) in_.expect(",");
      statement.expressions.push_back(in_.sequence(&ExpressionParser::target));
      in_.expect("=");
      statement.expressions.push_back(in_.expression());
    }
    read_last_block(statement, "endwith");
  }

  void read_parameters(Statement& statement) {
    in_.expect("(");
    while (!in_.skip(")")) {
      const bool needs_fallback = !statement.parameters.empty() && statement.parameters.back().fallback;
      if (!statement.parameters.empty()) in_.expect(",");
      statement.parameters.push_back({.symbol = in_.variable().symbol});
      if (needs_fallback && !in_.is_at("=")) in_.unexpected("a default value");
      if (in_.skip("=")) statement.parameters.back().fallback = in_.expression();
    }
  }

  void read_macro_body(Statement& statement, std::string_view ender) {
    const auto before = in_.mentions();
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    read_last_block(statement, ender);
    is_in_loop_ = was_in_loop;
    const auto takes = [&](Symbol symbol) {
      return in_.mentions()[symbol] > before[symbol] &&
             std::ranges::count(statement.parameters, symbol, &Statement::Parameter::symbol) == 0;
    };
    statement.takes_varargs = takes(kVarargs);
    statement.takes_kwargs = takes(kKwargs);
    statement.takes_caller = takes(kCaller);
  }

  void read_macro(Statement& statement) {
    statement.kind = Kind::macro;
    statement.expressions.push_back(in_.variable());
    read_parameters(statement);
    read_macro_body(statement, "endmacro");
  }

  void read_call(Statement& statement) {
    statement.kind = Kind::call;
    if (in_.is_at("(")) read_parameters(statement);
    statement.expressions.push_back(in_.expression());
    if (statement.expressions[0].kind != Expression::Kind::call) {
      syntax_error(statement.line, "`call` needs a call of a macro");
    }
    read_macro_body(statement, "endcall");
  }

  ExpressionParser in_;
  bool is_in_loop_ = false;
};

}  // namespace

Program parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    fail(ErrorKind::invalid_model, "the chat template has {} bytes, more than the limit of {}", source.size(),
         kMaxSourceBytes);
  }
  return Parser(source).run();
}

}  // namespace scoria::jinja
