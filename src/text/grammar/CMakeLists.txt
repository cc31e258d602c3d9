find_package(utf8proc CONFIG REQUIRED)

scoria_library(grammar
  SOURCES builder.cpp character_set.cpp formats.cpp grammar.cpp matcher.cpp numbers.cpp pattern_syntax.cpp
          patterns.cpp recognizer.cpp reply.cpp schema.cpp schema_ambiguity.cpp schema_document.cpp
          schema_pruning.cpp spelling.cpp text_automaton.cpp token_index.cpp values.cpp
  PUBLIC scoria_base scoria_tokenizer
  PRIVATE utf8proc::utf8proc)
