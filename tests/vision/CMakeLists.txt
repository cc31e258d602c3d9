scoria_test_program(see SOURCES see.cpp LIBRARIES scoria_devices scoria_engine scoria_models scoria_vision)
scoria_test(vision SOURCES vision_test.cpp LIBRARIES scoria_cpu scoria_vision)
