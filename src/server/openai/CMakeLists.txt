scoria_library(openai
  SOURCES choice.cpp completions.cpp errors.cpp requests.cpp routes.cpp
  PUBLIC scoria_serving
  PRIVATE scoria_utf8)
