#include "text/jinja/evaluator.h"

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/functions.h"
#include "text/jinja/loop.h"
#include "text/jinja/printing.h"
#include "text/jinja/scope.h"

namespace scoria::jinja {
namespace {

enum class Flow { next, break_loop, continue_loop };

class Evaluator {
 public:
  Evaluator(const Program& program, std::span<const Value> globals)
      : names_(program.names), globals_(globals) {}

  int line() const { return line_; }

  Flow run(const Block& block, Scope& scope, TextBuilder& out) {
    for (const Statement& statement : block) {
      const Step step(*this, statement.line);
      if (const Flow flow = run(statement, scope, out); flow != Flow::next) return flow;
    }
    return Flow::next;
  }

 private:
  // Pays for one node of the tree, and counts it as under way while it lives.
  class Step {
   public:
    Step(Evaluator& evaluator, int line) : depth_(evaluator.depth_) {
      evaluator.line_ = line;
      Budget::spend(1);
      if (++depth_ > kMaxEvaluationDepth)
        fault("it recurses deeper than the limit of {} levels", kMaxEvaluationDepth);
    }
    ~Step() { --depth_; }

   private:
    int& depth_;
  };

  class Macro final : public Object {
   public:
    Macro(Evaluator& evaluator, const Statement& definition, Scope& scope)
        : evaluator_(evaluator), definition_(definition), scope_(scope.watch()) {}

    std::string_view type_name() const override { return "macro"; }
    bool is_callable() const override { return true; }

    Value call(const Arguments& arguments) override {
      if (scope_.expired()) fault("a macro is called after the block that defined it has ended");
      Scope scope(*scope_.lock());
      evaluator_.bind_parameters(definition_, arguments, scope);
      TextBuilder text;
      evaluator_.run(definition_.blocks[0], scope, text);
      return text;
    }

   private:
    Evaluator& evaluator_;
    const Statement& definition_;
    std::weak_ptr<const Scope* const> scope_;
  };

  Flow run(const Statement& statement, Scope& scope, TextBuilder& out) {
    using Kind = Statement::Kind;
    const std::vector<Expression>& expressions = statement.expressions;
    switch (statement.kind) {
      case Kind::output: print(value_of(expressions[0], scope), out); break;
      case Kind::branch:
        for (size_t i = 0; i < statement.blocks.size(); ++i) {
          if (i == expressions.size() || value_of(expressions[i], scope).is_true()) {
            return run(statement.blocks[i], scope, out);
          }
        }
        break;
      case Kind::loop: return run_loop(statement, value_of(expressions[1], scope), 0, scope, out);
      case Kind::set: assign(expressions[0], value_of(expressions[1], scope), scope); break;
      case Kind::set_block:
      case Kind::filter: return run_captured(statement, scope, out);
      case Kind::with: return run_with(statement, scope, out);
      case Kind::macro: scope.set(expressions[0].symbol, make_macro(statement, scope)); break;
      case Kind::call: run_call_block(statement, scope, out); break;
      case Kind::break_loop: return Flow::break_loop;
      case Kind::continue_loop: return Flow::continue_loop;
    }
    return Flow::next;
  }

  [[gnu::noinline]] Flow run_loop(const Statement& statement, const Value& iterable, int level, Scope& scope,
                                  TextBuilder& out) {
    const Expression& target = statement.expressions[0];
    Loop::Hooks hooks;
    if (statement.expressions.size() > 2) {
      hooks.condition = [&](const Value& item) {
        Scope trial(&scope);
        assign(target, item, trial);
        return value_of(statement.expressions[2], trial).is_true();
      };
    }
    if (statement.is_recursive) {
      hooks.recurse = [&](const Value& inner) {
        TextBuilder text;
        run_loop(statement, inner, level + 1, scope, text);
        return Value(std::move(text));
      };
    }
    const auto loop = std::make_shared<Loop>(iterable, level);
    loop->set_hooks(&hooks);
    Scope pass(&scope);
    bool completed_a_pass = false;  // Jinja also runs `else` when every pass was cut short
    while (const Value* item = loop->next()) {
      pass.set(kLoop, Value(loop));
      assign(target, *item, pass);
      const Flow flow = run(statement.blocks[0], pass, out);
      pass.clear();
      if (flow == Flow::break_loop) break;
      completed_a_pass |= flow == Flow::next;
    }
    loop->set_hooks(nullptr);
    return completed_a_pass ? Flow::next : run(statement.blocks[1], pass, out);
  }

  [[gnu::noinline]] Flow run_captured(const Statement& statement, Scope& scope, TextBuilder& out) {
    Scope inner(&scope);
    TextBuilder text;
    if (const Flow flow = run(statement.blocks[0], inner, text); flow != Flow::next) return flow;
    inner.set(kCaptured, std::move(text));
    Value filtered = value_of(statement.expressions.back(), inner);
    if (statement.kind == Statement::Kind::filter) {
      out.append(filtered.string());
    } else {
      assign(statement.expressions[0], std::move(filtered), scope);
    }
    return Flow::next;
  }

  [[gnu::noinline]] Flow run_with(const Statement& statement, Scope& scope, TextBuilder& out) {
    Scope inner(&scope);
    for (size_t i = 0; i < statement.expressions.size(); i += 2) {
      assign(statement.expressions[i], value_of(statement.expressions[i + 1], scope), inner);
    }
    return run(statement.blocks[0], inner, out);
  }

  [[gnu::noinline]] void run_call_block(const Statement& statement, Scope& scope, TextBuilder& out) {
    const Expression& expression = statement.expressions[0];
    const Value callee = value_of(expression.operands[0], scope);
    Arguments arguments = arguments_of(expression, scope);
    arguments.named.push_back({String(names_[kCaller]), make_macro(statement, scope)});
    print(call(callee, arguments), out);
  }

  Value make_macro(const Statement& definition, Scope& scope) {
    return Value(std::make_shared<Macro>(*this, definition, scope));
  }

  [[gnu::noinline]] void bind_parameters(const Statement& macro, const Arguments& arguments, Scope& scope) {
    const size_t count = macro.parameters.size();
    const size_t by_position = std::min(count, arguments.positional.size());
    Budget::spend(4 + count + arguments.named.size() * (1 + count));
    std::vector<Entry> named = arguments.named;
    const auto take_named = [&](Symbol symbol) -> std::optional<Value> {
      const auto found = std::ranges::find(named, names_[symbol],
                                           [](const Entry& entry) { return entry.key.string().view(); });
      if (found == named.end()) return std::nullopt;
      Value value = std::move(found->value);
      named.erase(found);
      return value;
    };
    for (size_t i = 0; i < count; ++i) {
      const auto& [symbol, fallback] = macro.parameters[i];
      std::optional<Value> value = i < by_position ? arguments.positional[i] : take_named(symbol);
      if (!value) value = fallback ? value_of(*fallback, scope) : Undefined{names_[symbol]};
      scope.set(symbol, *std::move(value));
    }
    if (macro.takes_caller) scope.set(kCaller, take_named(kCaller).value_or(Undefined{names_[kCaller]}));
    if (macro.takes_kwargs) {
      scope.set(kKwargs, Value::dict(std::move(named)));
    } else if (!named.empty()) {
      fault("the macro's argument {} is unknown or repeated", printable(named[0].key.string().view()));
    }
    if (macro.takes_varargs) {
      scope.set(kVarargs, Value::list(arguments.after(by_position).positional, ListKind::tuple));
    } else if (arguments.positional.size() > count) {
      fault("the macro got {} arguments, but takes at most {}", arguments.positional.size(), count);
    }
  }

  void assign(const Expression& target, Value value, Scope& scope) {
    const Step step(*this, target.line);
    if (target.kind == Expression::Kind::variable) return scope.set(target.symbol, std::move(value));
    if (target.kind == Expression::Kind::attribute) {
      const Value owner = value_of(target.operands[0], scope);
      auto* space = dynamic_cast<Namespace*>(owner.if_object());
      if (space == nullptr) fault("cannot set an attribute of {}, only of a namespace", owner.type_name());
      return space->set(target.name, std::move(value));
    }
    const Items items(value);
    if (items.size() != target.operands.size()) {
      fault("cannot unpack {} values into {} names", items.size(), target.operands.size());
    }
    for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
  }

  Value value_of(const Expression& expression, Scope& scope) {
    using Kind = Expression::Kind;
    const Step step(*this, expression.line);
    const auto operand = [&](size_t i) { return value_of(expression.operands[i], scope); };
    switch (expression.kind) {
      case Kind::variable: {
        const Value* local = scope.find(expression.symbol);
        return local != nullptr ? *local : globals_[expression.symbol];
      }
      case Kind::list:
      case Kind::tuple:
      case Kind::dict:
      case Kind::slice: return composite(expression, scope);
      case Kind::attribute: return get_attribute(operand(0), expression.name, {expression.name});
      case Kind::item: {
        const Value subject = operand(0);
        return get_item(subject, operand(1), {expression.name});
      }
      case Kind::call:
      case Kind::builtin: return invoke(expression, operand(0), scope);
      case Kind::negative: return negate(operand(0));
      case Kind::positive: return negate(negate(operand(0)));
      case Kind::logical_not: return !operand(0).is_true();
      case Kind::logical_and:
      case Kind::logical_or: {
        Value left = operand(0);
        return left.is_true() == (expression.kind == Kind::logical_or) ? std::move(left) : operand(1);
      }
      case Kind::binary: {
        const Value left = operand(0);
        return operate(expression.operators[0], left, operand(1));
      }
      case Kind::comparison: {
        Value left = operand(0);
        for (size_t i = 0; i < expression.operators.size(); ++i) {
          Value right = operand(i + 1);
          if (!operate(expression.operators[i], left, right).is_true()) return false;
          left = std::move(right);
        }
        return true;
      }
      case Kind::conditional: return operand(operand(0).is_true() ? 1 : 2);
      case Kind::named:
      case Kind::spread:
      case Kind::spread_named: return operand(0);
      case Kind::constant: break;
    }
    return expression.constant;
  }

  // The rarer cases stay out of line, so that the frames of a deep recursion stay small.
  [[gnu::noinline]] Value composite(const Expression& expression, Scope& scope) {
    using Kind = Expression::Kind;
    const Reservation under_way(expression.operands.size() * sizeof(Value));
    std::vector<Value> values;
    values.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands) values.push_back(value_of(operand, scope));
    if (expression.kind == Kind::slice) return get_slice(values[0], values[1], values[2], values[3]);
    if (expression.kind != Kind::dict) {
      return Value::list(std::move(values), expression.kind == Kind::list ? ListKind::list : ListKind::tuple);
    }
    std::vector<Entry> entries;
    for (size_t i = 0; i < values.size(); i += 2) set_entry(entries, values[i], values[i + 1]);
    return Value::dict(std::move(entries));
  }

  [[gnu::noinline]] Value invoke(const Expression& expression, const Value& first, Scope& scope) {
    const Arguments arguments = arguments_of(expression, scope);
    line_ = expression.line;
    if (expression.kind == Expression::Kind::call) return call(first, arguments);
    if (expression.builtin == nullptr) {
      fail(ErrorKind::invalid_model, "unknown filter or test {}", printable(expression.name));
    }
    return apply(expression.builtin, first, arguments);
  }

  static Value call(const Value& callee, const Arguments& arguments) {
    callee.require_defined();
    if (callee.if_object() == nullptr) fault("cannot call {}", callee.type_name());
    return callee.if_object()->call(arguments);
  }

  [[gnu::noinline]] Arguments arguments_of(const Expression& expression, Scope& scope) {
    Arguments arguments;
    const auto make_room = [&] {
      if (arguments.positional.size() + arguments.named.size() == kMaxArguments) {
        fault("a call has more than the limit of {} arguments", kMaxArguments);
      }
    };
    const auto add = [&](const Value& value) {
      make_room();
      arguments.positional.push_back(value);
    };
    const auto add_named = [&](const Value& key, const Value& value) {
      make_room();
      if (find_entry(arguments.named, key.string().view()) != nullptr) {
        fault("the argument {} is repeated", printable(key.string().view()));
      }
      arguments.named.push_back({key, value});
    };
    for (const Expression& argument : std::span(expression.operands).subspan(1)) {
      const Value value = value_of(argument, scope);
      if (argument.kind == Expression::Kind::named) {
        add_named(argument.constant, value);
      } else if (argument.kind == Expression::Kind::spread) {
        for (const Value& item : Items(value)) add(item);
      } else if (argument.kind == Expression::Kind::spread_named) {
        if (value.if_dict() == nullptr) fault("`**` needs a dict, but got {}", value.type_name());
        for (const Entry& entry : value.if_dict()->entries()) add_named(entry.key, entry.value);
      } else {
        add(value);
      }
    }
    return arguments;
  }

  std::span<const std::string> names_;
  std::span<const Value> globals_;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

MarkedText evaluate(const Program& program, std::span<const Value> globals) {
  Evaluator evaluator(program, globals);
  try {
    Scope scope(nullptr);
    TextBuilder out;
    evaluator.run(program.body, scope, out);
    return std::move(out).to_marked_text();
  } catch (const Error& error) {
    fail(error.kind(), "the chat template stopped at line {}: {}", evaluator.line(), error.what());
  }
}

}  // namespace scoria::jinja
