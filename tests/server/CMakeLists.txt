add_library(scoria_server_fixtures STATIC fixture.cpp)
target_link_libraries(scoria_server_fixtures PUBLIC scoria_engine_fixtures scoria_server GTest::gtest)
target_compile_options(scoria_server_fixtures PRIVATE -O0)

scoria_test(server
  SOURCES completions_test.cpp connections_test.cpp fuzz_test.cpp operation_test.cpp
  LIBRARIES scoria_anthropic scoria_openai scoria_responses scoria_server_fixtures)
scoria_test_program(scripted_server SOURCES scripted_server.cpp LIBRARIES scoria_fleet scoria_server)
