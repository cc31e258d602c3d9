// Results go to standard output; progress, statistics and errors to standard error. Neither is buffered.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::cli {

// Whoever was reading standard output has had enough, which is no failure.
struct OutputClosed : std::exception {};

// A terminal gets control characters spelled out; anything else gets the exact bytes. `text` must hold whole
// UTF-8 characters. Throws OutputClosed, or an Error.
void print(std::string_view text);

// The same for text that is no part of the result: dimmed on a terminal, and otherwise sent to standard
// error.
void print_aside(std::string_view text);

// Whether standard output is a terminal that can move its cursor.
bool can_draw();

struct Stretch {
  std::string text;
  bool is_dim = false;
};

// Replaces what is below the cursor's line with a few lines of text, or with none. The cursor stays.
void draw_below(const std::vector<Stretch>& stretches);

// Each of these writes one line to standard error.
void print_note(std::string_view text);
void print_error(std::string_view message);

// Rows of cells as lines with aligned columns.
std::string table(const std::vector<std::vector<std::string>>& rows);

// "861 B", "269.1 MB", "4.61 GB", in powers of ten.
std::string readable_bytes(int64_t bytes);

}  // namespace scoria::cli
