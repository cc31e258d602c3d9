find_package(utf8proc REQUIRED)

scoria_library(jinja
  SOURCES access.cpp arguments.cpp budget.cpp characters.cpp evaluator.cpp expression_parser.cpp filters.cpp formatting.cpp
          from_json.cpp functions.cpp lexer.cpp loop.cpp methods.cpp operators.cpp parser.cpp
          predicates.cpp printing.cpp sequence_filters.cpp strings.cpp template.cpp text.cpp value.cpp
  PUBLIC scoria_base
  PRIVATE utf8proc::utf8proc)
