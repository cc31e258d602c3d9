find_package(PCRE2 CONFIG REQUIRED COMPONENTS 8BIT)
find_package(utf8proc CONFIG REQUIRED)

scoria_library(tokenizer
  SOURCES added_tokens.cpp bpe.cpp byte_alphabet.cpp decoder.cpp description.cpp detokenizer.cpp model_tables.cpp
          normal_forms.cpp normalizer.cpp oniguruma.cpp pattern.cpp pre_tokenizer.cpp tokenizer.cpp vocabulary.cpp
  PUBLIC scoria_base scoria_utf8
  PRIVATE PCRE2::8BIT utf8proc::utf8proc)
