// The tree of a parsed template.
#pragma once

#include <string>
#include <vector>

#include "text/jinja/arguments.h"
#include "text/jinja/operators.h"

namespace scoria::jinja {

// A variable's name, as an index into Program::names.
using Symbol = int;

// Variables that the language itself sets. `kCaptured` is the text of a block, on its way through filters.
enum : Symbol { kLoop, kCaller, kVarargs, kKwargs, kCaptured };

struct Expression {
  // The comments give the operands.
  enum class Kind {
    constant,
    variable,
    list,         // items
    tuple,        // items
    dict,         // key, value, key, value...
    attribute,    // subject
    item,         // subject, key
    slice,        // subject, start, stop, step
    call,         // callee, arguments
    builtin,      // subject, arguments: a filter or a test
    negative,     // operand
    positive,     // operand
    logical_not,  // operand
    logical_and,  // left, right
    logical_or,   // left, right
    binary,       // left, right
    comparison,   // a chain, as in a < b < c
    conditional,  // condition, value if true, value if false
    named,        // value: the argument name=value
    spread,       // value: the arguments *value
    spread_named  // value: the arguments **value
  };

  Kind kind = Kind::constant;
  int line = 0;
  int height = 1;
  Symbol symbol = 0;                // variable
  Builtin builtin = nullptr;        // null if the name is unknown
  Value constant;                   // also the key of `named`
  std::string name;                 // variable, attribute, builtin; item, if the key is a constant
  std::vector<Operator> operators;  // binary, comparison: one between each two operands
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // The comments give the expressions, then the blocks. A target is a variable, a namespace's attribute, or a
  // tuple of targets.
  enum class Kind {
    output,     // value
    branch,     // conditions; one block for each, and perhaps one more
    loop,       // target, iterable, perhaps a condition; body, else
    set,        // target, value
    set_block,  // target, filters of kCaptured; body
    filter,     // filters of kCaptured; body
    with,       // target, value, target, value...; body
    macro,      // target; body
    call,       // call; the body of `caller`
    break_loop,
    continue_loop,
  };

  struct Parameter {
    Symbol symbol;
    std::optional<Expression> fallback;
  };

  Kind kind;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::vector<Parameter> parameters;  // macro, call
  bool takes_varargs = false;         // macro, call: whether the body mentions each of these
  bool takes_kwargs = false;
  bool takes_caller = false;
  bool is_recursive = false;  // loop
};

struct Program {
  Block body;
  std::vector<std::string> names;
};

}  // namespace scoria::jinja
