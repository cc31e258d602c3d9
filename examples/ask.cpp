// Answers several questions at once: ask "$(scoria pull OWNER/NAME)" "Why is the sky blue?" "What is 2 + 2?"
#include <scoria/engine.h>

#include <iostream>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: ask MODEL_FOLDER QUESTION...\n";
    return 2;
  }
  scoria::Engine engine({.model = argv[1]});

  // The engine batches these, and each gets the answer that it would get alone.
  std::vector<scoria::EventStream> answers;
  for (int i = 2; i < argc; ++i) {
    answers.push_back(engine.submit({
        .prompt = scoria::ChatPrompt{.messages = {{"user", argv[i]}}},
        .max_tokens = 64,
        .sampling = {.temperature = 0},
    }));
  }
  for (scoria::EventStream& answer : answers) {
    while (const auto event = answer.next()) {
      if (event->error) throw scoria::Error(*event->error);
      std::cout << event->text << std::flush;
    }
    std::cout << '\n';
  }
} catch (const scoria::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
