// The client's only file that includes Asio and Beast, which are slow to compile.
#include "server/http/client.h"

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <deque>

#include "base/error.h"

namespace scoria::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr uint64_t kMaxResponseBytes = uint64_t{4} << 30;
constexpr size_t kMaxEventBytes = 64 << 20;

void check(error_code error) {
  if (error) throw boost::system::system_error(error);
}

std::string request_text(const Url& server, const Request& request) {
  std::string text = formatted("{} {} HTTP/1.1\r\nHost: {}\r\nContent-Length: {}\r\n", request.method,
                               request.path, server.authority, request.body.size());
  for (const auto& [name, value] : request.headers) text += formatted("{}: {}\r\n", name, value);
  return text + "\r\n" + request.body;
}

// The first of the host's addresses that takes a connection.
tcp::socket connect_to_any(asio::io_context& io, const Url& server) {
  error_code error;
  for (const auto& entry : tcp::resolver(io).resolve(server.host, server.port)) {
    tcp::socket socket(io);
    if (!socket.connect(entry.endpoint(), error)) return socket;
  }
  throw boost::system::system_error(error);
}

struct Call {
  Call(tcp::socket given, size_t number, std::string request, const FetchOptions& settings)
      : socket(std::move(given)), index(number), output(std::move(request)), options(settings) {
    parser.body_limit(kMaxResponseBytes);
    parser.eager(true);
  }

  void send() {
    socket.set_option(tcp::no_delay(true));
    // A server may refuse a request before it has read all of it, so it is the read that reports failure.
    asio::async_write(socket, asio::buffer(output), [this](error_code, size_t) { read(); });
  }

  void read() {
    socket.async_read_some(asio::buffer(buffer), [this](error_code error, size_t size) {
      if (error == asio::error::eof && parser.is_header_done()) {
        parser.put_eof(error);
      } else if (!error) {
        take(size);
      }
      check(error);
      if (!parser.is_done()) read();
    });
  }

  void take(size_t size) {
    input.append(buffer.data(), size);
    while (!input.empty() && !parser.is_done()) {
      error_code error;
      input.erase(0, parser.put(asio::buffer(input), error));
      if (error == beast::error::need_more) break;
      check(error);
    }
    std::string& body = parser.get().body();
    if (options.on_body && !body.empty() && parser.get().result_int() == 200) {
      options.on_body(index, body);
      body.clear();
    }
  }

  Response response() {
    auto& message = parser.get();
    Response result{.status = static_cast<int>(message.result_int()),
                    .content_type = message[beast::field::content_type],
                    .body = std::move(message.body())};
    for (const auto& field : message) {
      result.headers.emplace_back(lower_case(field.name_string()), field.value());
    }
    return result;
  }

  tcp::socket socket;
  size_t index;
  std::string output;
  const FetchOptions& options;
  beast::response_parser<beast::string_body> parser;
  std::array<char, 16 << 10> buffer;
  std::string input;
};

}  // namespace

Url parse_url(std::string_view text) {
  constexpr std::string_view kScheme = "http://";
  const std::string_view rest = text.starts_with(kScheme) ? text.substr(kScheme.size()) : "";
  const std::string_view authority = rest.substr(0, rest.find('/'));
  const size_t colon = authority.ends_with(']') ? std::string_view::npos : authority.rfind(':');
  Url url{.authority = std::string(authority),
          .host = std::string(host_of(authority)),
          .port = std::string(colon == std::string_view::npos ? "80" : authority.substr(colon + 1)),
          .path = std::string(rest.substr(authority.size()))};
  if (url.host.empty() || url.port.empty() || url.port.size() > 5 ||
      url.port.find_first_not_of("0123456789") != std::string::npos || std::stoi(url.port) > 65535 ||
      text.find_first_of(" \r\n@?#") != std::string_view::npos) {
    fail(ErrorKind::invalid_argument, "the URL is {}; expected http://HOST[:PORT][/PATH]", printable(text));
  }
  while (url.path.ends_with('/')) url.path.pop_back();
  return url;
}

std::vector<Response> fetch_all(const Url& server, std::span<const Request> requests,
                                const FetchOptions& options) {
  asio::io_context io(1);
  std::deque<Call> calls;
  try {
    tcp::socket first = connect_to_any(io, server);
    const tcp::endpoint endpoint = first.remote_endpoint();
    calls.emplace_back(std::move(first), 0, request_text(server, requests[0]), options).send();
    for (size_t i = 1; i < requests.size(); ++i) {
      Call& call = calls.emplace_back(tcp::socket(io), i, request_text(server, requests[i]), options);
      call.socket.async_connect(endpoint, [&call](error_code error) {
        check(error);
        call.send();
      });
    }
    while (io.run_one_for(options.timeout) > 0) {
    }
    if (!io.stopped()) check(asio::error::timed_out);
  } catch (const boost::system::system_error& error) {
    fail(ErrorKind::network, "got no complete response from {}: {}; check that the server is running",
         printable(server.authority), error.code().message());
  }
  std::vector<Response> responses;
  responses.reserve(calls.size());
  for (Call& call : calls) responses.push_back(call.response());
  return responses;
}

void EventReader::feed(std::string_view bytes, const std::function<void(std::string_view)>& on_data) {
  for (size_t end; (end = bytes.find('\n')) != std::string_view::npos; bytes.remove_prefix(end + 1)) {
    line_ += bytes.substr(0, end);
    if (line_.ends_with('\r')) line_.pop_back();
    if (line_.starts_with("data:")) {
      if (!data_.empty()) data_ += '\n';
      data_.append(line_, line_.starts_with("data: ") ? 6 : 5);
    } else if (line_.empty() && !data_.empty()) {
      on_data(data_);
      data_.clear();
    }
    line_.clear();
  }
  line_ += bytes;
  if (line_.size() + data_.size() > kMaxEventBytes) {
    fail(ErrorKind::network, "the server sent an event of over {} bytes", kMaxEventBytes);
  }
}

}  // namespace scoria::http
