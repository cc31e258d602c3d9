scoria_test(server
  SOURCES completions_test.cpp connections_test.cpp fixture.cpp fuzz_test.cpp operation_test.cpp
  LIBRARIES scoria_engine_fixtures scoria_openai scoria_server)
