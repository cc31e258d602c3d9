#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>

#include "base/error.h"
#include "base/shared_library.h"

// These are also macros, which only count their arguments.
#undef curl_easy_setopt
#undef curl_easy_getinfo

namespace scoria::hub {
namespace {

constexpr long kConnectSeconds = 20;
constexpr long kBufferBytes = 512 << 10;
constexpr size_t kMaxDiscardedBytes = 1 << 20;

struct Curl {
  SharedLibrary library{"libcurl.so.4", "downloading", "install it, or give a folder as the model"};
  SCORIA_IMPORT(library, curl_easy_init);
  SCORIA_IMPORT(library, curl_easy_cleanup);
  SCORIA_IMPORT(library, curl_easy_reset);
  SCORIA_IMPORT(library, curl_easy_setopt);
  SCORIA_IMPORT(library, curl_easy_getinfo);
  SCORIA_IMPORT(library, curl_easy_perform);
  SCORIA_IMPORT(library, curl_easy_strerror);
};

const Curl& curl() {
  static const Curl functions;
  return functions;
}

struct Transfer {
  CURL* handle;
  const HttpRequest& request;
  HttpResponse response;
  size_t discarded = 0;       // of the body of a redirect or a refusal
  std::exception_ptr thrown;  // exceptions cannot pass through libcurl
};

size_t receive_header(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const std::string_view line(data, size);
  const size_t colon = line.find(':');
  if (line.starts_with("HTTP/")) {  // a proxy's response may have come first
    transfer.response = {};
    curl().curl_easy_getinfo(transfer.handle, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  } else if (colon != std::string_view::npos) {
    std::string name(line.substr(0, colon));
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    std::string value(line.substr(colon + 1));
    value.erase(value.find_last_not_of(" \t\r\n") + 1);
    value.erase(0, value.find_first_not_of(" \t"));
    transfer.response.headers[name] = value;
  }
  return size;
}

size_t receive_body(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (!transfer.response.succeeded()) {
    transfer.discarded += size;
    return transfer.discarded > kMaxDiscardedBytes ? 0 : size;
  }
  try {
    transfer.request.on_body(transfer.response, {data, size});
    return size;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
}

// scheme://host:port
std::string_view origin_of(std::string_view url) {
  return url.substr(0, url.find('/', url.find("//") + 2));
}

[[noreturn]] void fail_transfer(CURLcode code, std::string_view detail) {
  const std::string cause = printable(detail.empty() ? curl().curl_easy_strerror(code) : detail);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      fail(ErrorKind::network,
           "the hub's certificate cannot be verified: {}; set SSL_CERT_FILE to a CA bundle that covers it",
           cause);
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      fail(ErrorKind::network, "the hub's address, or one that it redirects to, is unusable: {}", cause);
    case CURLE_PARTIAL_FILE: throw TransientFailure("the connection was cut: " + cause);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT: throw TransientFailure("the hub cannot be reached: " + cause);
    default: throw TransientFailure("the connection failed: " + cause);
  }
}

}  // namespace

void HttpClient::Close::operator()(void* handle) const {
  curl().curl_easy_cleanup(handle);
}

HttpClient::HttpClient(NetworkSettings settings)
    : settings_(std::move(settings)), handle_(curl().curl_easy_init()) {
  if (!handle_) fail(ErrorKind::network, "libcurl could not be started");
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  Transfer transfer{.handle = handle_.get(), .request = request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  const auto set = [&](CURLoption option, auto value) {
    curl().curl_easy_setopt(transfer.handle, option, value);
  };
  curl().curl_easy_reset(transfer.handle);
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, settings_.endpoint.starts_with("https:") ? "https" : "http,https");
  set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  set(CURLOPT_USERAGENT, "scoria");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_BUFFERSIZE, kBufferBytes);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(request.time_limit.count()));
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, settings_.stall_seconds);
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_HEADERFUNCTION, &receive_header);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, &receive_body);
  set(CURLOPT_WRITEDATA, &transfer);
  if (!settings_.ca_file.empty()) {
    set(CURLOPT_CAINFO, settings_.ca_file.c_str());
    set(CURLOPT_PROXY_CAINFO, settings_.ca_file.c_str());
  }
  if (!settings_.ca_folder.empty()) set(CURLOPT_CAPATH, settings_.ca_folder.c_str());
  if (request.first_byte > 0) set(CURLOPT_RANGE, formatted("{}-", request.first_byte).c_str());
  if (!settings_.token.empty() && origin_of(request.url) == origin_of(settings_.endpoint)) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }

  const CURLcode code = curl().curl_easy_perform(transfer.handle);
  set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code != CURLE_OK && code != CURLE_WRITE_ERROR) fail_transfer(code, detail.data());
  char* redirect = nullptr;
  curl().curl_easy_getinfo(transfer.handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr && transfer.response.status / 100 == 3) transfer.response.redirect = redirect;
  return transfer.response;
}

}  // namespace scoria::hub
