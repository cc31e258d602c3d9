scoria_library(engine
  SOURCES attached_estimate.cpp
          constraint.cpp core.cpp disk_cache.cpp engine.cpp fair_share.cpp identity.cpp logit_edits.cpp
          logprobs.cpp mailbox.cpp measurement.cpp placement.cpp reply_writer.cpp restoring.cpp scheduler.cpp
          sequence.cpp sequence_memory.cpp snapshot_plan.cpp step_loop.cpp stop_strings.cpp
          stored_prefixes.cpp text_codec.cpp validation.cpp wiper.cpp
          diffusion/canvas_steps.cpp diffusion/denoiser.cpp diffusion/setup.cpp
          images/image_feeder.cpp images/image_intake.cpp images/prompt_images.cpp
          speculation/clustered_head.cpp speculation/draft.cpp speculation/draft_model.cpp
          speculation/drafter.cpp speculation/forced_drafter.cpp speculation/head_drafter.cpp
          speculation/prompt_lookup.cpp speculation/setup.cpp speculation/speculator.cpp
  PUBLIC scoria_disk scoria_grammar scoria_state
  PRIVATE scoria_chat scoria_dialects scoria_devices scoria_models scoria_tokenizer scoria_utf8)

add_library(scoria::scoria ALIAS scoria_engine)
