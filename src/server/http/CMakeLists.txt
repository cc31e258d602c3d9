find_path(BEAST_INCLUDE_DIR boost/beast/http/parser.hpp REQUIRED)

scoria_library(http SOURCES client.cpp exchange.cpp listener.cpp message.cpp PUBLIC scoria_base)
target_include_directories(scoria_http SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
# ThreadSanitizer cannot model Asio's fences, and need not: only one thread runs an io_context.
target_compile_options(scoria_http PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
