scoria_test(coherence SOURCES coherence_test.cpp ${PROJECT_SOURCE_DIR}/apps/coherence.cpp LIBRARIES scoria_utf8 scoria_base)
target_include_directories(coherence_test PRIVATE ${PROJECT_SOURCE_DIR})
scoria_test(host_memory SOURCES host_memory_test.cpp ${PROJECT_SOURCE_DIR}/apps/host_memory.cpp LIBRARIES scoria_base)
target_include_directories(host_memory_test PRIVATE ${PROJECT_SOURCE_DIR})
