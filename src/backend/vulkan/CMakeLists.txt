find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)
find_program(GLSLC glslc REQUIRED)

# Each shader is compiled for GPUs and for software drivers, into lists of SPIR-V words. shader_cases.inc
# gathers them as the cases of the switch in shader_code.cpp.
set(shaders add_bundles add_spans append_kv attention_decode attention_merge attention_prefill attention_uncut
  convolution delta_chunks delta_prepare delta_steps draw elementwise embed export_feature fetch_pass group_routes
  layer_norm linear_decode linear_decode_matrix linear_gating linear_prefill mix_experts normalize prefill_operand
  read_memory route sample_chunks sample_token softmax)
foreach(shader IN LISTS shaders)
  string(APPEND cases "case Shader::${shader}: {\n")
  foreach(software 0 1)
    set(words ${CMAKE_CURRENT_BINARY_DIR}/${shader}.${software}.inc)
    add_custom_command(OUTPUT ${words}
      COMMAND ${GLSLC} --target-env=vulkan1.3 -O -Werror -DSOFTWARE=${software} -mfmt=num
        -MD -MF ${words}.d -o ${words} ${CMAKE_CURRENT_SOURCE_DIR}/shaders/${shader}.comp
      DEPENDS shaders/${shader}.comp
      DEPFILE ${words}.d)
    list(APPEND shader_words ${words})
    string(APPEND cases "static constexpr uint32_t kWords${software}[] = {\n#include \"${shader}.${software}.inc\"\n};\n")
  endforeach()
  string(APPEND cases "return software ? Words(kWords1) : Words(kWords0);\n}\n")
endforeach()
file(CONFIGURE OUTPUT shader_cases.inc CONTENT "${cases}")
add_custom_target(generated_sources DEPENDS ${shader_words})

scoria_library(vulkan
  SOURCES api.cpp bandwidth.cpp commands.cpp device.cpp instance.cpp layout.cpp memory.cpp pace.cpp packing.cpp
    pass_writer.cpp pipelines.cpp program.cpp schedules.cpp sequence_memory.cpp settings.cpp shader_code.cpp
    step_buffers.cpp supported.cpp vulkan_backend.cpp waiting_masks.cpp weights.cpp
    lowering/attention.cpp lowering/experts.cpp lowering/lowering.cpp lowering/products.cpp lowering/recurrent.cpp
    lowering/rows.cpp lowering/stage_list.cpp ${shader_words}
  PUBLIC scoria_backend
  PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(scoria_vulkan SYSTEM PUBLIC ${VULKAN_INCLUDE_DIR})
target_include_directories(scoria_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(scoria_vulkan generated_sources)
