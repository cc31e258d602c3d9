scoria_library(convert
  SOURCES cast.cpp convert.cpp description.cpp formats.cpp plan.cpp shard_writer.cpp staged_folder.cpp
  PUBLIC scoria_checkpoint
  PRIVATE scoria_models)
