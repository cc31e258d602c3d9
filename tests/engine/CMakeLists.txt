# Optimized, unlike the tests themselves, because the property test spends its time here.
add_library(scoria_engine_fixtures STATIC hash_device.cpp tiny_model.cpp)
target_include_directories(scoria_engine_fixtures PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(scoria_engine_fixtures PUBLIC scoria::scoria)

scoria_test(scheduler
  SOURCES output_test.cpp unbroken_rows_test.cpp placement_test.cpp scheduler_test.cpp snapshots_test.cpp
  LIBRARIES scoria_engine_fixtures)
scoria_test(disk_cache SOURCES disk_cache_test.cpp LIBRARIES scoria_engine_fixtures)
scoria_test(reply SOURCES reply_test.cpp resume_test.cpp LIBRARIES scoria_engine_fixtures)
scoria_test(speculation SOURCES speculation_test.cpp LIBRARIES scoria_engine_fixtures)
scoria_test_program(draft_trace SOURCES draft_trace.cpp LIBRARIES scoria::scoria)
scoria_test(engine
  SOURCES engine_test.cpp invariance_test.cpp tenants_test.cpp
          ../backend/conformance/allocation_count.cpp
  LIBRARIES scoria_engine_fixtures)
find_package(PNG REQUIRED)
scoria_test(images SOURCES images_test.cpp LIBRARIES scoria_engine_fixtures PNG::PNG)
scoria_test(diffusion SOURCES diffusion_test.cpp LIBRARIES scoria_engine_fixtures)
scoria_test_program(denoising_trace SOURCES denoising_trace.cpp LIBRARIES scoria::scoria)

# The example in the manual is built as it stands there.
set(manual ${PROJECT_SOURCE_DIR}/docs/api.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} manual_text)
string(REGEX MATCH "```cpp\n([^`]*)```" example "${manual_text}")
set(example "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT api_example.cpp CONTENT "@example@" @ONLY)
scoria_test_program(api_example SOURCES ${CMAKE_CURRENT_BINARY_DIR}/api_example.cpp LIBRARIES scoria::scoria)
