scoria_library(dialects
  SOURCES bare_json.cpp call_form.cpp call_scanner.cpp cursor.cpp gemma.cpp harmony.cpp literal.cpp
          literal_reader.cpp pythonic.cpp reasoning.cpp recognition.cpp reply_parser.cpp schema.cpp
          tagged_json.cpp toolbox.cpp xml_parameters.cpp
  PUBLIC scoria_base
  PRIVATE scoria_utf8)
