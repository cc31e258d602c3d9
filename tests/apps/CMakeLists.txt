scoria_test(coherence SOURCES coherence_test.cpp ${PROJECT_SOURCE_DIR}/apps/coherence.cpp LIBRARIES scoria_utf8 scoria_base)
target_include_directories(coherence_test PRIVATE ${PROJECT_SOURCE_DIR})
