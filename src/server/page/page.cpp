#include "server/page/page.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace scoria::server::page {
namespace {

using namespace std::string_view_literals;

struct File {
  std::string_view name;
  std::string_view content;
};

constexpr File kFiles[] = {
#include "page_files.inc"
};

// Should the page's own care fail, the browser still runs only these files, talks only to this server, and
// refuses to parse any string as markup.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'";

std::string path_for(const File& file) {
  return file.name == "index.html" ? "/" : "/page/" + std::string(file.name);
}

const char* type_of(const File& file) {
  if (file.name.ends_with(".html")) return "text/html; charset=utf-8";
  if (file.name.ends_with(".css")) return "text/css; charset=utf-8";
  return file.name.ends_with(".js") ? "text/javascript; charset=utf-8" : "image/svg+xml";
}

}  // namespace

std::span<const std::string> paths() {
  static const std::vector<std::string> all = [] {
    std::vector<std::string> result;
    for (const File& file : kFiles) result.push_back(path_for(file));
    return result;
  }();
  return all;
}

http::Response response_for(std::string_view path) {
  const File* file = std::ranges::find(kFiles, path, path_for);
  invariant(file != std::end(kFiles), "the path is the page's");
  return {.content_type = type_of(*file),
          .headers = {{"Content-Security-Policy", kPolicy},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Referrer-Policy", "no-referrer"},
                      {"Cache-Control", "no-cache"}},  // an upgrade must not mix old modules with new
          .body = std::string(file->content)};
}

}  // namespace scoria::server::page
