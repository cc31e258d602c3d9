scoria_test(server
  SOURCES completions_test.cpp connections_test.cpp fixture.cpp fuzz_test.cpp operation_test.cpp
  LIBRARIES scoria_engine_fixtures scoria_anthropic scoria_openai scoria_responses scoria_server)
scoria_test_program(scripted_server SOURCES scripted_server.cpp LIBRARIES scoria_server)
