// The server's only file that includes Asio and Beast, which are slow to compile.
#include "server/http/listener.h"

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/log.h"

namespace scoria::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr size_t kReadBytes = 16 << 10;
constexpr size_t kFramingBytes = 7;  // that end a chunk and a stream
// Each byte of a body buys this much time, so a trickle below 10 kB/s runs out of it.
constexpr auto kTimePerBodyByte = 100us;
// Closing a socket with unread input resets it, and the client could lose the response.
constexpr auto kLingerTime = 2s;

std::string head_text(const Exchange::Output& output, bool is_chunked, bool will_close) {
  const Response& head = *output.head;
  const std::string_view reason = beast::obsolete_reason(beast::int_to_status(head.status));
  std::string text = formatted("HTTP/1.1 {} {}\r\n", head.status, reason);
  if (head.status != 204) {
    text += formatted("Content-Type: {}\r\n", head.content_type);
    if (!output.is_stream) text += formatted("Content-Length: {}\r\n", output.bytes.size());
  }
  if (is_chunked) text += "Transfer-Encoding: chunked\r\n";
  if (will_close) text += "Connection: close\r\n";
  for (const auto& [name, value] : head.headers) text += formatted("{}: {}\r\n", name, value);
  return text + "\r\n";
}

}  // namespace

struct Listener::State {
  explicit State(const Limits& given) : limits(given) {}

  void run();
  void accept();
  void sweep();
  std::vector<std::shared_ptr<Connection>> all() const { return {connections.begin(), connections.end()}; }

  template <typename Change>
  void count(const Change& change) {
    const std::lock_guard lock(mutex);
    change(statistics);
  }

  const Limits limits;
  Handler* handler = nullptr;
  asio::io_context io{1};
  tcp::acceptor acceptor{io};
  tcp::endpoint endpoint;
  asio::steady_timer timer{io};
  std::set<std::shared_ptr<Connection>> connections;
  bool is_accepting = false;
  bool is_draining = false;
  std::thread thread;

  mutable std::mutex mutex;
  ListenerStatistics statistics;
};

// A read is pending even while a request is being answered: that is how a hang-up shows at once.
class Listener::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(State& server, tcp::socket socket) : server_(server), socket_(std::move(socket)) {}

  void await_request() {
    phase_ = Phase::waiting;
    extend_deadline();
    parse();
    read();
  }

  void check_time(Clock::time_point now) {
    if (phase_ == Phase::answering && !is_writing_) {
      if (now - last_written_ >= server_.limits.keep_alive_interval) exchange_->report_silence();
    } else if (now >= deadline_ && phase_ == Phase::reading && !is_writing_) {
      refuse(408, "the request came too slowly");
    } else if (now >= deadline_) {
      close();
    }
  }

  void drain() {
    will_close_ = true;
    if (phase_ == Phase::waiting) close();
  }

  void close() {
    if (std::exchange(phase_, Phase::closed) == Phase::closed) return;
    const bool was_abandoned = exchange_ && exchange_->disconnect();
    error_code ignored;
    std::ignore = socket_.close(ignored);
    server_.count([&](ListenerStatistics& totals) {
      --totals.connections;
      totals.abandoned += was_abandoned ? 1 : 0;
    });
    server_.connections.erase(shared_from_this());
  }

 private:
  enum class Phase { waiting, reading, answering, lingering, closed };

  void extend_deadline() { deadline_ = Clock::now() + server_.limits.idle_timeout; }

  void read() {
    if (is_reading_ || phase_ == Phase::closed) return;
    if (phase_ == Phase::answering && input_.size() > server_.limits.max_header_bytes) return;
    is_reading_ = true;
    socket_.async_read_some(asio::buffer(read_buffer_),
                            [self = shared_from_this()](error_code error, size_t size) {
                              self->is_reading_ = false;
                              error ? self->close() : self->take_input(size);
                            });
  }

  void take_input(size_t size) {
    if (phase_ != Phase::lingering) input_.append(read_buffer_.data(), size);
    if (phase_ == Phase::reading && parser_->is_header_done()) {
      deadline_ = std::min<Clock::time_point>(deadline_ + static_cast<int>(size) * kTimePerBodyByte,
                                              Clock::now() + server_.limits.idle_timeout);
    }
    parse();
    read();
  }

  void begin_request() {
    phase_ = Phase::reading;
    extend_deadline();
    parser_.emplace();
    parser_->header_limit(server_.limits.max_header_bytes);
    parser_->body_limit(server_.limits.max_body_bytes);
    exchange_ = std::make_shared<Exchange>(server_.limits.max_unsent_bytes,
                                           [&io = server_.io, weak = weak_from_this()] {
                                             asio::post(io, [weak] {
                                               if (const auto self = weak.lock()) self->flush();
                                             });
                                           });
  }

  void parse() {
    if (phase_ == Phase::waiting) input_.erase(0, input_.find_first_not_of("\r\n"));
    if (phase_ == Phase::waiting && !input_.empty()) begin_request();
    const Limits& limits = server_.limits;
    while (phase_ == Phase::reading && !input_.empty()) {
      const bool had_header = parser_->is_header_done();
      error_code error;
      input_.erase(0, parser_->put(asio::buffer(input_), error));
      if (error == beast::error::need_more && input_.size() <= limits.max_header_bytes) return;
      if (error == beast::error::body_limit) {
        if (!had_header) copy_head();
        refuse(413, formatted("the request's body is over the limit of {} bytes", limits.max_body_bytes));
      } else if (error == beast::error::header_limit || error == beast::error::need_more) {
        refuse(431,
               formatted("the request's headers are over the limit of {} bytes", limits.max_header_bytes));
      } else if (error) {
        refuse(400, "the request is not valid HTTP/1.1: " + error.message());
      } else {
        if (!had_header && parser_->is_header_done()) screen();
        if (phase_ == Phase::reading && parser_->is_done()) dispatch();
      }
    }
  }

  void copy_head() {
    const auto& message = parser_->get();
    Request& request = exchange_->request;
    request.method = message.method_string();
    request.path = path_of(message.target());
    for (const auto& field : message) {
      request.headers.emplace_back(lower_case(field.name_string()), field.value());
    }
    is_head_ = request.method == "HEAD";
    knows_chunks_ = message.version() >= 11;
  }

  void screen() {
    copy_head();
    will_close_ |= !knows_chunks_ || !parser_->keep_alive();
    server_.handler->screen(*exchange_);
    if (exchange_->has_begun()) {
      will_close_ |= !parser_->is_done();
      phase_ = Phase::answering;
    } else if (!parser_->is_done() && knows_chunks_ &&
               lower_case(exchange_->request.header("expect").value_or("")) == "100-continue") {
      send("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  void dispatch() {
    phase_ = Phase::answering;
    exchange_->request.body = std::move(parser_->get().body());
    server_.handler->handle(exchange_);
  }

  void refuse(int status, const std::string& message) {
    phase_ = Phase::answering;
    will_close_ = true;
    server_.handler->refuse(*exchange_, status, message);
  }

  void flush() {
    if (phase_ != Phase::answering) return;
    if (is_writing_) {
      if (exchange_->has_overflowed()) close();
      return;
    }
    const Exchange::Output output = exchange_->take_output();
    const bool is_chunked = output.is_stream && knows_chunks_;
    std::string text;
    if (output.head) {
      text = head_text(output, is_chunked, will_close_);
      server_.count([&](ListenerStatistics& totals) { ++totals.responses[output.head->status]; });
    }
    if (is_chunked && !output.bytes.empty()) {
      text += formatted("{:x}\r\n", output.bytes.size());
      text.reserve(text.size() + output.bytes.size() + kFramingBytes);
      text.append(output.bytes).append("\r\n");
    } else if (!is_head_) {
      text += output.bytes;
    }
    if (is_chunked && output.is_last) text += "0\r\n\r\n";
    is_last_write_ = output.is_last;
    if (!text.empty()) {
      send(std::move(text));
    } else if (is_last_write_) {
      end_request();
    } else if (exchange_->has_overflowed()) {
      close();
    }
  }

  void send(std::string text) {
    output_ = std::move(text);
    is_writing_ = true;
    write_from(0);
  }

  void write_from(size_t offset) {
    extend_deadline();
    socket_.async_write_some(asio::buffer(output_) + offset,
                             [self = shared_from_this(), offset](error_code error, size_t size) {
                               error ? self->close() : self->after_write(offset + size);
                             });
  }

  void after_write(size_t written) {
    if (phase_ == Phase::closed) return;
    if (written < output_.size()) {
      write_from(written);
      return;
    }
    is_writing_ = false;
    last_written_ = Clock::now();
    is_last_write_ ? end_request() : flush();
  }

  void end_request() {
    std::exchange(exchange_, nullptr)->disconnect();
    parser_.reset();
    std::string().swap(output_);
    is_last_write_ = is_head_ = false;
    if (!will_close_) {
      await_request();
      return;
    }
    phase_ = Phase::lingering;
    deadline_ = Clock::now() + kLingerTime;
    error_code ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    read();
  }

  State& server_;
  tcp::socket socket_;
  Phase phase_ = Phase::waiting;
  Clock::time_point deadline_;  // for the client, whenever it is the one who keeps us waiting
  Clock::time_point last_written_;
  std::optional<beast::request_parser<beast::string_body>> parser_;
  std::shared_ptr<Exchange> exchange_;
  std::array<char, kReadBytes> read_buffer_;
  std::string input_;  // read, but not yet parsed
  std::string output_;
  bool is_reading_ = false;
  bool is_writing_ = false;
  bool is_last_write_ = false;
  bool is_head_ = false;
  bool knows_chunks_ = true;
  bool will_close_ = false;
};

// At the limit, or out of descriptors, connections wait in the kernel's backlog until a later sweep.
void Listener::State::accept() {
  if (is_accepting || is_draining || connections.size() >= limits.max_connections) return;
  is_accepting = true;
  acceptor.async_accept([this](error_code error, tcp::socket socket) {
    is_accepting = false;
    if (error || is_draining) return;
    std::ignore = socket.set_option(tcp::no_delay(true), error);
    const auto connection = std::make_shared<Connection>(*this, std::move(socket));
    connections.insert(connection);
    count([](ListenerStatistics& totals) { ++totals.connections; });
    connection->await_request();
    accept();
  });
}

// One timer serves every deadline and keep-alive, so sending a token costs no timer operation.
void Listener::State::sweep() {
  timer.expires_after(std::min({250ms, limits.idle_timeout / 4, limits.keep_alive_interval / 4}));
  timer.async_wait([this](error_code error) {
    if (!error) sweep();
  });
  const Clock::time_point now = Clock::now();
  for (const std::shared_ptr<Connection>& connection : all()) connection->check_time(now);
  accept();
}

void Listener::State::run() {
  while (!io.stopped()) {
    try {
      io.run();
    } catch (const std::exception& error) {  // out of memory; that connection is left to time out
      warn(formatted("a connection failed: {}", error.what()));
    }
  }
  for (const std::shared_ptr<Connection>& connection : all()) connection->close();
}

Listener::Listener(const std::string& host, int port, const Limits& limits)
    : state_(std::make_unique<State>(limits)) {
  try {
    const auto found = tcp::resolver(state_->io).resolve(host, std::to_string(port), tcp::resolver::passive);
    tcp::endpoint endpoint = found.begin()->endpoint();
    for (const auto& entry : found) {
      if (endpoint.address().is_v6() && entry.endpoint().address().is_v4()) endpoint = entry.endpoint();
    }
    state_->acceptor = tcp::acceptor(state_->io, endpoint);
    state_->endpoint = state_->acceptor.local_endpoint();
  } catch (const boost::system::system_error& error) {
    fail(ErrorKind::io, "cannot listen on port {} of {}: {}; choose another port or host", port,
         printable(host), error.code().message());
  }
}

Listener::~Listener() {
  state_->io.stop();
  if (state_->thread.joinable()) state_->thread.join();
}

int Listener::port() const {
  return state_->endpoint.port();
}

bool Listener::is_loopback() const {
  return state_->endpoint.address().is_loopback();
}

void Listener::start(Handler& handler) {
  state_->handler = &handler;
  state_->sweep();
  state_->thread = std::thread([state = state_.get()] { state->run(); });
}

void Listener::begin_drain() {
  asio::post(state_->io, [state = state_.get()] {
    state->is_draining = true;
    error_code ignored;
    std::ignore = state->acceptor.close(ignored);
    for (const std::shared_ptr<Connection>& connection : state->all()) connection->drain();
  });
}

ListenerStatistics Listener::statistics() const {
  const std::lock_guard lock(state_->mutex);
  return state_->statistics;
}

}  // namespace scoria::http
