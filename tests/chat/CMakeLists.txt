scoria_test(chat
  SOURCES chat_template_test.cpp conversation_test.cpp images_test.cpp published_conversations_test.cpp
  LIBRARIES scoria_chat scoria_reply_fixtures)
scoria_test_program(render_chat SOURCES render_chat.cpp LIBRARIES scoria_chat)
