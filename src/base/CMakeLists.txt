scoria_library(base
  SOURCES build_id.cpp error.cpp file.cpp folder.cpp installation.cpp json.cpp log.cpp shared_library.cpp
          system.cpp text_file.cpp thread_pool.cpp
  PUBLIC Threads::Threads nlohmann_json::nlohmann_json
  PRIVATE ${CMAKE_DL_LIBS})
target_link_options(scoria_base INTERFACE LINKER:--build-id=sha1)
