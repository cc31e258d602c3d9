# Optimized, unlike the tests themselves, because sampling and fuzzing spend their time here.
add_library(scoria_grammar_fixtures STATIC sampling.cpp)
target_include_directories(scoria_grammar_fixtures PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(scoria_grammar_fixtures PUBLIC scoria_grammar)

scoria_test(grammar SOURCES grammar_test.cpp LIBRARIES scoria_grammar_fixtures scoria_dialects scoria_engine_fixtures)
scoria_test_program(grammar_driver SOURCES driver.cpp LIBRARIES scoria_grammar_fixtures scoria_dialects)
