scoria_test(base SOURCES base_test.cpp LIBRARIES scoria_base)
