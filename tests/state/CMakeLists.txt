scoria_test(state SOURCES prefix_cache_test.cpp LIBRARIES scoria_state)
