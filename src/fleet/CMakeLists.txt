find_path(PFR_INCLUDE_DIR boost/pfr/core.hpp REQUIRED)

# libnats is loaded when it is first needed, and nothing of it is needed to build.
scoria_library(fleet
  SOURCES child_process.cpp credentials.cpp dispatcher.cpp gateway.cpp link.cpp local_broker.cpp loop.cpp
          nats_bus.cpp offering.cpp remote_runner.cpp roster.cpp router.cpp seal.cpp spot_checks.cpp
          subjects.cpp survey.cpp wire.cpp worker.cpp
  PUBLIC scoria_checkpoint scoria_crypto scoria_serving)
target_include_directories(scoria_fleet SYSTEM PRIVATE ${PFR_INCLUDE_DIR})
