scoria_library(base
  SOURCES error.cpp file.cpp json.cpp log.cpp system.cpp thread_pool.cpp
  PUBLIC Threads::Threads nlohmann_json::nlohmann_json)
