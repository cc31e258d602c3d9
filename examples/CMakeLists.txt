# A project of its own, which uses an installed Scoria:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(ask LANGUAGES CXX)

find_package(scoria REQUIRED)

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE scoria::scoria)
