// Typed access to config.json and its like.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace scoria {

// A JSON object. A null counts as absent. A value of the wrong type or out of range is an invalid_model
// error that names the file and the key, and so is an absent one, except to the functions named find_*.
class Config {
 public:
  static Config read(const std::filesystem::path& path);
  static Config read(const InputFile& file);

  // The language model's settings: `text_config` if there is one, over the keys of this object.
  Config text_model() const;

  std::optional<int> find_integer(std::string_view key, int min, int max) const;
  std::optional<double> find_number(std::string_view key, double min, double max) const;
  std::optional<bool> find_flag(std::string_view key) const;
  std::optional<std::string> find_text(std::string_view key) const;
  std::optional<Config> find_object(std::string_view key) const;

  int integer(std::string_view key, int min, int max) const;
  double number(std::string_view key, double min, double max) const;
  std::string text(std::string_view key) const;
  Config object(std::string_view key) const;

  // One value, a list or lists within lists, flattened. Empty if the key is absent.
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool has_object(std::string_view key) const;
  bool has_flag(std::string_view key) const;
  std::vector<std::string> keys() const;  // of this object alone

  // Throws "KEY in FILE is VALUE; expected EXPECTED".
  [[noreturn]] void refuse(ErrorKind kind, std::string_view key, std::string_view expected) const;

 private:
  Config() = default;

  const Json* find(std::string_view key) const;

  std::shared_ptr<const Json> document_;
  const Json* object_ = nullptr;
  const Json* outer_ = nullptr;  // answers for keys that `object_` lacks; may be null
  std::string file_name_;
  std::string key_prefix_;  // "text_config."
};

}  // namespace scoria
