add_library(scoria_reply_fixtures STATIC examples.cpp replies.cpp)
target_include_directories(scoria_reply_fixtures PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(scoria_reply_fixtures PUBLIC scoria_dialects)
target_compile_options(scoria_reply_fixtures PRIVATE -O0)

scoria_test(dialects SOURCES dialects_test.cpp LIBRARIES scoria_reply_fixtures scoria_utf8)
