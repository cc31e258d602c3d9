scoria_test(fleet
  SOURCES failure_test.cpp fixture.cpp link_test.cpp router_test.cpp trust_test.cpp wire_test.cpp
  LIBRARIES scoria_fleet scoria_server_fixtures)
target_include_directories(fleet_test SYSTEM PRIVATE ${PFR_INCLUDE_DIR})
scoria_test_program(paced_worker SOURCES paced_worker.cpp LIBRARIES scoria_fleet)

scoria_test_program(fleet_benchmark SOURCES benchmark.cpp LIBRARIES scoria_engine_fixtures scoria_fleet scoria_server)
target_compile_options(fleet_benchmark PRIVATE -O2)
add_dependencies(fleet_benchmark scoria)
