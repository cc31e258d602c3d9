#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <ranges>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/shared_library.h"
#include "base/system.h"
#include "base/text_file.h"
#include "fleet/bus.h"

// The calls that we make, as libnats 3 defines them. A status is 0 for success, and times are milliseconds.
extern "C" {
struct NatsOptions;
struct NatsConnection;
struct NatsSubscription;
struct NatsMessage;
using NatsNotice = void (*)(NatsConnection*, void*);

const char* natsStatus_GetText(int status);
const char* nats_GetLastError(int* status);
int natsOptions_Create(NatsOptions**);
void natsOptions_Destroy(NatsOptions*);
int natsOptions_SetServers(NatsOptions*, const char** urls, int count);
int natsOptions_SetName(NatsOptions*, const char*);
int natsOptions_SetNKey(NatsOptions*, const char* key,
                        int (*sign)(char** error, unsigned char** signature, int* size, const char* nonce,
                                    void*),
                        void*);
int natsOptions_SetSecure(NatsOptions*, bool);
int natsOptions_SetCATrustedCertificates(NatsOptions*, const char* pem);
int natsOptions_SetTimeout(NatsOptions*, int64_t);
int natsOptions_SetWriteDeadline(NatsOptions*, int64_t);
int natsOptions_SetPingInterval(NatsOptions*, int64_t);
int natsOptions_SetMaxReconnect(NatsOptions*, int);
int natsOptions_SetReconnectWait(NatsOptions*, int64_t);
int natsOptions_SetSendAsap(NatsOptions*, bool);
int natsOptions_SetNoEcho(NatsOptions*, bool);
int natsOptions_UseGlobalMessageDelivery(NatsOptions*, bool);
int natsOptions_SetDisconnectedCB(NatsOptions*, NatsNotice, void*);
int natsOptions_SetReconnectedCB(NatsOptions*, NatsNotice, void*);
int natsOptions_SetErrorHandler(NatsOptions*, void (*)(NatsConnection*, NatsSubscription*, int status, void*),
                                void*);
int natsConnection_Connect(NatsConnection**, NatsOptions*);
void natsConnection_Destroy(NatsConnection*);
bool natsConnection_IsClosed(NatsConnection*);
int natsConnection_GetLastError(NatsConnection*, const char** text);
int64_t natsConnection_GetMaxPayload(NatsConnection*);
int natsConnection_Publish(NatsConnection*, const char* subject, const void* bytes, int size);
int natsConnection_Subscribe(NatsSubscription**, NatsConnection*, const char* pattern,
                             void (*)(NatsConnection*, NatsSubscription*, NatsMessage*, void*), void*);
int natsSubscription_SetOnCompleteCB(NatsSubscription*, void (*)(void*), void*);
void natsSubscription_Destroy(NatsSubscription*);
const char* natsMsg_GetSubject(const NatsMessage*);
const char* natsMsg_GetData(const NatsMessage*);
int natsMsg_GetDataLength(const NatsMessage*);
void natsMsg_Destroy(NatsMessage*);
}

namespace scoria::fleet {
namespace {

constexpr int kOldestMinorVersion = 4;
constexpr int kNewestMinorVersion = 20;
constexpr int64_t kMaxAuthorityBytes = 4 << 20;
constexpr int64_t kConnectMilliseconds = 20'000;
constexpr int64_t kWriteMilliseconds = 10'000;
constexpr int64_t kPingMilliseconds = 10'000;  // also keeps a home router's mapping alive
constexpr int64_t kReconnectMilliseconds = 250;
constexpr int kForever = -1;

// Its file's name holds its minor version.
std::string find_library() {
  if (std::optional<std::string> chosen = environment_variable("SCORIA_NATS_LIBRARY")) return *chosen;
  for (int minor = kNewestMinorVersion; minor >= kOldestMinorVersion; --minor) {
    std::string file = formatted("libnats.so.3.{}", minor);
    if (::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return file;
  }
  return "libnats.so";
}

struct Nats {
  std::string file = find_library();
  SharedLibrary library{file.c_str(), "a fleet",
                        "install libnats 3.4 or later, or name its file in SCORIA_NATS_LIBRARY"};
  SCORIA_IMPORT(library, natsStatus_GetText);
  SCORIA_IMPORT(library, nats_GetLastError);
  SCORIA_IMPORT(library, natsOptions_Create);
  SCORIA_IMPORT(library, natsOptions_Destroy);
  SCORIA_IMPORT(library, natsOptions_SetServers);
  SCORIA_IMPORT(library, natsOptions_SetName);
  SCORIA_IMPORT(library, natsOptions_SetNKey);
  SCORIA_IMPORT(library, natsOptions_SetSecure);
  SCORIA_IMPORT(library, natsOptions_SetCATrustedCertificates);
  SCORIA_IMPORT(library, natsOptions_SetTimeout);
  SCORIA_IMPORT(library, natsOptions_SetWriteDeadline);
  SCORIA_IMPORT(library, natsOptions_SetPingInterval);
  SCORIA_IMPORT(library, natsOptions_SetMaxReconnect);
  SCORIA_IMPORT(library, natsOptions_SetReconnectWait);
  SCORIA_IMPORT(library, natsOptions_SetSendAsap);
  SCORIA_IMPORT(library, natsOptions_SetNoEcho);
  SCORIA_IMPORT(library, natsOptions_UseGlobalMessageDelivery);
  SCORIA_IMPORT(library, natsOptions_SetDisconnectedCB);
  SCORIA_IMPORT(library, natsOptions_SetReconnectedCB);
  SCORIA_IMPORT(library, natsOptions_SetErrorHandler);
  SCORIA_IMPORT(library, natsConnection_Connect);
  SCORIA_IMPORT(library, natsConnection_Destroy);
  SCORIA_IMPORT(library, natsConnection_IsClosed);
  SCORIA_IMPORT(library, natsConnection_GetLastError);
  SCORIA_IMPORT(library, natsConnection_GetMaxPayload);
  SCORIA_IMPORT(library, natsConnection_Publish);
  SCORIA_IMPORT(library, natsConnection_Subscribe);
  SCORIA_IMPORT(library, natsSubscription_SetOnCompleteCB);
  SCORIA_IMPORT(library, natsSubscription_Destroy);
  SCORIA_IMPORT(library, natsMsg_GetSubject);
  SCORIA_IMPORT(library, natsMsg_GetData);
  SCORIA_IMPORT(library, natsMsg_GetDataLength);
  SCORIA_IMPORT(library, natsMsg_Destroy);
};

// Never destroyed: the library's threads call back until the process has gone.
const Nats& nats() {
  static const Nats* const functions = new Nats;
  return *functions;
}

// Without the place in its own source, with which the library begins.
std::string cause_of(int status) {
  const char* detail = nats().nats_GetLastError(nullptr);
  std::string_view text = detail != nullptr && *detail != 0 ? detail : nats().natsStatus_GetText(status);
  if (const size_t end = text.find("): "); text.starts_with('(') && end != text.npos)
    text.remove_prefix(end + 3);
  return printable(text);
}

void require(int status) {
  if (status != 0) fail(ErrorKind::network, "libnats refuses a setting: {}", cause_of(status));
}

std::string last_error(NatsConnection* connection) {
  const char* text = nullptr;
  const int status = nats().natsConnection_GetLastError(connection, &text);
  return printable(text != nullptr && *text != 0 ? text : nats().natsStatus_GetText(status));
}

// libnats 3.4 sends no signature if its first byte is zero, which one nonce in 256 brings about.
thread_local bool signature_began_with_zero = false;

int sign_nonce(char** /*error*/, unsigned char** signature, int* size, const char* nonce, void* key) try {
  const crypto::Signature made = static_cast<const crypto::SigningKey*>(key)->sign(crypto::bytes_of(nonce));
  *signature = static_cast<unsigned char*>(std::malloc(sizeof made));  // the library frees it
  if (*signature == nullptr) return 1;
  std::memcpy(*signature, made.data(), sizeof made);
  *size = sizeof made;
  signature_began_with_zero = **signature == 0;
  return 0;
} catch (const std::exception&) {
  return 1;
}

void note_disconnection(NatsConnection* connection, void* /*closure*/) {
  if (!nats().natsConnection_IsClosed(connection)) warn("lost the broker; trying to reconnect");
}

void note_reconnection(NatsConnection* /*connection*/, void* /*closure*/) {
  warn("the broker is back");
}

void note_error(NatsConnection* connection, NatsSubscription* /*subscription*/, int /*status*/,
                void* /*closure*/) {
  warn(formatted("the connection to the broker reports {}", last_error(connection)));
}

void deliver(NatsConnection* /*connection*/, NatsSubscription* /*subscription*/, NatsMessage* message,
             void* handler) {
  const std::unique_ptr<NatsMessage, void (*)(NatsMessage*)> owned(message, nats().natsMsg_Destroy);
  const int size = nats().natsMsg_GetDataLength(message);
  if (size == 0) return;
  (*static_cast<Bus::Handler*>(handler))(nats().natsMsg_GetSubject(message),
                                         std::string(nats().natsMsg_GetData(message), size));
}

std::vector<std::string> urls_of(const BrokerOptions& options) {
  std::vector<std::string> urls;
  for (const auto part : std::views::split(options.url, ',')) urls.emplace_back(part.begin(), part.end());
  const std::string_view scheme = options.url.starts_with("tls://") ? "tls://" : "nats://";
  const auto is_sound = [&](const std::string& url) {
    return url.starts_with(scheme) && url.size() > scheme.size() && url.find('@') == url.npos;
  };
  if (urls.empty() || !std::ranges::all_of(urls, is_sound)) {  // not repeated here: it may hold a password
    fail(ErrorKind::invalid_argument,
         "the broker's URL is malformed; expected tls://HOST[:PORT] or nats://HOST[:PORT], with no user");
  }
  return urls;
}

class NatsBus final : public Bus {
 public:
  NatsBus(const BrokerOptions& options, const Credentials& credentials) {
    const std::vector<std::string> urls = urls_of(options);
    std::vector<const char*> servers;
    servers.reserve(urls.size());
    for (const std::string& url : urls) servers.push_back(url.c_str());

    const Nats& api = nats();
    NatsOptions* settings = nullptr;
    require(api.natsOptions_Create(&settings));
    const std::unique_ptr<NatsOptions, void (*)(NatsOptions*)> owned(settings, api.natsOptions_Destroy);
    require(api.natsOptions_SetServers(settings, servers.data(), static_cast<int>(servers.size())));
    require(api.natsOptions_SetName(settings, credentials.worker.value_or("gateway").c_str()));
    // Never freed: a reconnection may be signing while the bus is destroyed.
    static auto& logins = *new std::list<crypto::SigningKey>;
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    require(api.natsOptions_SetNKey(settings, nkey_of(credentials.login.public_key()).c_str(), sign_nonce,
                                    &logins.emplace_back(credentials.login)));
    if (options.has_tls()) require(api.natsOptions_SetSecure(settings, true));
    if (const auto& path = options.authority;
        path && api.natsOptions_SetCATrustedCertificates(
                    settings, read_text_file(*path, kMaxAuthorityBytes).c_str()) != 0) {
      fail(ErrorKind::invalid_argument, "{} holds no certificate; expected PEM", printable(path->string()));
    }
    require(api.natsOptions_SetTimeout(settings, kConnectMilliseconds));
    require(api.natsOptions_SetWriteDeadline(settings, kWriteMilliseconds));
    require(api.natsOptions_SetPingInterval(settings, kPingMilliseconds));
    require(api.natsOptions_SetMaxReconnect(settings, kForever));
    require(api.natsOptions_SetReconnectWait(settings, kReconnectMilliseconds));
    require(api.natsOptions_SetSendAsap(settings, true));  // links gather their own bytes
    require(api.natsOptions_SetNoEcho(settings, true));
    require(api.natsOptions_UseGlobalMessageDelivery(settings, true));  // keeps the order across subjects
    require(api.natsOptions_SetDisconnectedCB(settings, note_disconnection, nullptr));
    require(api.natsOptions_SetReconnectedCB(settings, note_reconnection, nullptr));
    require(api.natsOptions_SetErrorHandler(settings, note_error, nullptr));
    int status = 0;
    do {
      signature_began_with_zero = false;
      status = api.natsConnection_Connect(&connection_, settings);
    } while (status != 0 && signature_began_with_zero);
    if (status != 0) {
      fail(ErrorKind::network,
           "cannot connect to the broker at {}: {}; check that it runs, and knows these credentials",
           printable(options.url), cause_of(status));
    }
  }

  ~NatsBus() override {
    for (NatsSubscription* subscription : subscriptions_) nats().natsSubscription_Destroy(subscription);
    nats().natsConnection_Destroy(connection_);
  }
  NatsBus(const NatsBus&) = delete;
  NatsBus& operator=(const NatsBus&) = delete;

  void subscribe(const std::string& pattern, Handler handler) override {
    auto kept = std::make_unique<Handler>(std::move(handler));
    NatsSubscription* subscription = nullptr;
    require(
        nats().natsConnection_Subscribe(&subscription, connection_, pattern.c_str(), deliver, kept.get()));
    subscriptions_.push_back(subscription);
    const auto release = [](void* closure) { delete static_cast<Handler*>(closure); };
    require(nats().natsSubscription_SetOnCompleteCB(subscription, release, kept.release()));
  }

  // A failure is one more way to lose a message.
  void publish(const std::string& subject, std::string_view bytes) override {
    nats().natsConnection_Publish(connection_, subject.c_str(), bytes.data(), static_cast<int>(bytes.size()));
  }

  size_t max_payload() const override { return nats().natsConnection_GetMaxPayload(connection_); }

  std::optional<Error> fatal_error() const override {
    if (!nats().natsConnection_IsClosed(connection_)) return std::nullopt;
    return Error(ErrorKind::network,
                 formatted("the broker has closed the connection for good: {}", last_error(connection_)));
  }

 private:
  NatsConnection* connection_ = nullptr;
  std::vector<NatsSubscription*> subscriptions_;
};

}  // namespace

std::unique_ptr<Bus> connect(const BrokerOptions& options, const Credentials& credentials) {
  return std::make_unique<NatsBus>(options, credentials);
}

}  // namespace scoria::fleet
