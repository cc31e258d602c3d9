scoria_test(models SOURCES families_test.cpp load_test.cpp LIBRARIES scoria_models scoria_reference)
target_compile_definitions(models_test PRIVATE SCORIA_CONFIGS="${PROJECT_SOURCE_DIR}/bench/configs")
scoria_test_program(model_logits SOURCES model_logits.cpp LIBRARIES scoria_models scoria_devices)
