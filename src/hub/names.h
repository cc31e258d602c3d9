// Every name that becomes part of a path in the cache passes one of these checks, so none can lead out of it.
#pragma once

#include <string>
#include <string_view>

namespace scoria::hub {

struct ModelId {
  std::string repository;  // owner/name
  std::string revision;    // a branch, a tag or a commit; empty if the id names none

  std::string revision_or_main() const { return revision.empty() ? "main" : revision; }
  std::string text() const { return revision.empty() ? repository : repository + "@" + revision; }
};

bool is_model_id(std::string_view text);
ModelId parse_model_id(std::string_view text);

// One path component of letters, digits, '.', '_' and '-' that does not begin with a dot.
bool is_plain_name(std::string_view text);

bool is_sha1(std::string_view text);  // a commit, or the etag of a file kept in git
bool is_sha256(std::string_view text);

}  // namespace scoria::hub
