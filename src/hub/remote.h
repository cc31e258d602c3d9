// The hub's protocol: which files a revision has, what each one is, and its bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/http.h"
#include "hub/names.h"

namespace scoria::hub {

struct RemoteFile {
  std::string name;
  std::string etag;  // a plain name
  int64_t size = 0;
};

// Runs `attempt` again after a TransientFailure, until several in a row have left `progress` where it was.
// The Error that it then throws says that it could not `action`.
void with_retries(
    std::string_view action, const std::function<void()>& attempt,
    const std::function<int64_t()>& progress = [] { return int64_t{0}; });

// One commit of a model on the hub.
class Remote {
 public:
  // Asks which commit the id's revision names now.
  explicit Remote(const ModelId& id);

  const std::string& commit() const { return commit_; }

  // The top-level files that have plain names, sorted.
  const std::vector<std::string>& files() const { return files_; }

  RemoteFile describe(const std::string& name);

  // One attempt to read from `first_byte` to the end. `on_bytes` is told where each piece belongs, since a
  // server may ignore the range and start from 0.
  void read(const RemoteFile& file, int64_t first_byte,
            const std::function<void(int64_t offset, std::string_view bytes)>& on_bytes);

 private:
  std::string file_url(const std::string& name) const;
  HttpResponse follow(HttpRequest request, const std::string& subject);

  HttpClient http_;
  std::string repository_;
  std::string commit_;
  std::vector<std::string> files_;
};

}  // namespace scoria::hub
