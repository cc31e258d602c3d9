// HTTP messages as plain data.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace scoria::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method;
  std::string path;  // without its query, and with %XX decoded
  Headers headers;   // names in lower case
  std::string body;

  std::optional<std::string_view> header(std::string_view lower_case_name) const;
};

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  Headers headers;
  std::string body;
};

std::string lower_case(std::string_view text);

// The path of a request target, as Request::path holds it.
std::string path_of(std::string_view target);

// "example.com:80" and "[::1]:80" give "example.com" and "::1".
std::string_view host_of(std::string_view authority);

}  // namespace scoria::http
