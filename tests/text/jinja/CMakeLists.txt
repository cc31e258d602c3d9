scoria_test(jinja SOURCES jinja_test.cpp LIBRARIES scoria_jinja)
target_compile_definitions(jinja_test PRIVATE LANGUAGE_CASES="${CMAKE_CURRENT_SOURCE_DIR}/language_cases.txt")
