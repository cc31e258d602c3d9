#include "text/jinja/predicates.h"

#include "text/jinja/filters.h"
#include "text/jinja/methods.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace scoria::jinja {
namespace {

using Kind = Value::Kind;

template <bool (*holds)(const Value&)>
Value plain(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return holds(value);
}

template <Kind... kinds>
bool is_of(const Value& value) {
  return ((value.kind() == kinds) || ...);
}

template <bool wanted>
bool is_exactly(const Value& value) {
  return value.kind() == Kind::boolean && value.is_true() == wanted;
}

template <int remainder>
bool has_parity(const Value& value) {
  return equal(operate(Operator::modulo, value, Integer{2}), Integer{remainder});
}

bool is_defined(const Value& value) {
  return !value.is_undefined();
}

// Undefined passes these three because it has every special method, if only to raise from it.
bool is_iterable(const Value& value) {
  return is_of<Kind::undefined, Kind::string, Kind::list, Kind::dict>(value);
}

bool is_sequence(const Value& value) {
  return value.if_list() != nullptr ? value.if_list()->has_subscripts() : is_iterable(value);
}

bool is_callable(const Value& value) {
  return value.is_undefined() || (value.if_object() != nullptr && value.if_object()->is_callable());
}

bool is_escaped(const Value& value) {
  return value.if_string() != nullptr && value.string().is_markup();
}

template <bool upper>
bool is_in_case(const Value& value) {
  return find_method(to_text(value), upper ? "isupper" : "islower")->if_object()->call({}).is_true();
}

template <Builtin (*find)(std::string_view)>
bool names_builtin(const Value& value) {
  return value.if_string() != nullptr && find(value.string().view()) != nullptr;
}

template <Operator op>
Value compares(const Value& value, const Arguments& arguments) {
  return operate(op, value, Parameters(arguments, {"other"}, 1)[0]);
}

Value is_divisible(const Value& value, const Arguments& arguments) {
  return equal(operate(Operator::modulo, value, Parameters(arguments, {"num"}, 1)[0]), Integer{0});
}

Value is_same(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"other"}, 1);
  if (value.kind() != p[0].kind() || value.is_undefined()) return false;
  return value.if_list() == p[0].if_list() && value.if_dict() == p[0].if_dict() && equal(value, p[0]);
}

constexpr NamedBuiltin kTests[] = {
    {"!=", compares<Operator::not_equal>},
    {"<", compares<Operator::less>},
    {"<=", compares<Operator::less_equal>},
    {"==", compares<Operator::equal>},
    {">", compares<Operator::greater>},
    {">=", compares<Operator::greater_equal>},
    {"boolean", plain<is_of<Kind::boolean>>},
    {"callable", plain<is_callable>},
    {"defined", plain<is_defined>},
    {"divisibleby", is_divisible},
    {"eq", compares<Operator::equal>},
    {"equalto", compares<Operator::equal>},
    {"escaped", plain<is_escaped>},
    {"even", plain<has_parity<0>>},
    {"false", plain<is_exactly<false>>},
    {"filter", plain<names_builtin<find_filter>>},
    {"float", plain<is_of<Kind::real>>},
    {"ge", compares<Operator::greater_equal>},
    {"greaterthan", compares<Operator::greater>},
    {"gt", compares<Operator::greater>},
    {"in", compares<Operator::in>},
    {"integer", plain<is_of<Kind::integer>>},
    {"iterable", plain<is_iterable>},
    {"le", compares<Operator::less_equal>},
    {"lessthan", compares<Operator::less>},
    {"lower", plain<is_in_case<false>>},
    {"lt", compares<Operator::less>},
    {"mapping", plain<is_of<Kind::dict>>},
    {"ne", compares<Operator::not_equal>},
    {"none", plain<is_of<Kind::none>>},
    {"number", plain<is_of<Kind::boolean, Kind::integer, Kind::real>>},
    {"odd", plain<has_parity<1>>},
    {"sameas", is_same},
    {"sequence", plain<is_sequence>},
    {"string", plain<is_of<Kind::string>>},
    {"test", plain<names_builtin<find_test>>},
    {"true", plain<is_exactly<true>>},
    {"undefined", plain<is_of<Kind::undefined>>},
    {"upper", plain<is_in_case<true>>},
};

}  // namespace

Builtin find_test(std::string_view name) {
  return find_builtin(kTests, name);
}

}  // namespace scoria::jinja
