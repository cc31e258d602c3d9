scoria_test(state SOURCES prefix_cache_test.cpp LIBRARIES scoria_state)
scoria_test(record_store SOURCES record_store_test.cpp LIBRARIES scoria_disk)
