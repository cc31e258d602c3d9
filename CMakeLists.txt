cmake_minimum_required(VERSION 3.28)
project(scoria VERSION 0.1.0 LANGUAGES CXX)

option(SCORIA_BUILD_TESTS "Build the tests" ON)
set(SCORIA_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

include(cmake/targets.cmake)
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(src)
add_subdirectory(apps)
if(SCORIA_BUILD_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
  add_subdirectory(tests)
endif()
include(cmake/install.cmake)
