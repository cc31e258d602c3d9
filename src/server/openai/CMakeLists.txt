scoria_library(openai
  SOURCES choice.cpp completions.cpp errors.cpp options.cpp requests.cpp routes.cpp
  PUBLIC scoria_adapter
  PRIVATE scoria_utf8)
