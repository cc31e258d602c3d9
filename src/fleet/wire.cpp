// The encoding of messages, which docs/fleet.md defines. Structs are walked by reflection, so that a member
// which is added to a Request or an Event cannot be left behind.
#include <boost/pfr/core.hpp>
#include <cstring>
#include <limits>
#include <utility>

#include "base/error.h"
#include "fleet/messages.h"

namespace scoria::fleet {
namespace {

// An empty struct is one byte on the wire and many in memory. This bounds what a message can make us
// allocate.
constexpr size_t kMemoryPerByte = 64;
constexpr size_t kLeastMemory = size_t{64} << 10;
constexpr size_t kMostMemory = size_t{512} << 20;
constexpr size_t kMapNodeBytes = 48;

static_assert(std::endian::native == std::endian::little);

constexpr auto last_of(ErrorKind) {
  return ErrorKind::overloaded;
}
constexpr auto last_of(EventKind) {
  return EventKind::canvas;
}
constexpr auto last_of(FinishReason) {
  return FinishReason::cancelled;
}
constexpr auto last_of(ToolChoice::Kind) {
  return ToolChoice::Kind::named;
}
constexpr auto last_of(DiffusionOptions::Sampler) {
  return DiffusionOptions::Sampler::confidence_threshold;
}
constexpr auto last_of(Standing) {
  return Standing::retired;
}

template <typename Value>
concept Raw = std::floating_point<Value> || std::same_as<Value, crypto::Digest>;
template <typename Value>
concept Struct = std::is_aggregate_v<Value> && !Raw<Value>;

class Writer {
 public:
  std::string bytes;

  template <std::unsigned_integral Number>
  void put(Number given) {
    uint64_t number = given;
    for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
    bytes += static_cast<char>(number);
  }
  template <std::signed_integral Number>
  void put(Number number) {
    put(static_cast<uint64_t>(number) << 1 ^ (number < 0 ? ~uint64_t{0} : 0));
  }
  template <typename Enum>
    requires std::is_enum_v<Enum>
  void put(Enum value) {
    put(static_cast<uint64_t>(value));
  }
  void put(const Raw auto& value) { bytes.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void put(const std::string& text) {
    put(text.size());
    bytes += text;
  }
  void put(const Error& error) {
    put(error.kind());
    put(std::string(error.what()));
  }
  template <typename Value>
  void put(const std::optional<Value>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <typename Item>
  void put(const std::vector<Item>& items) {
    put(items.size());
    for (const auto& item : items) put(item);
  }
  template <typename Key, typename Value>
  void put(const std::map<Key, Value>& entries) {
    put(entries.size());
    for (const auto& [key, value] : entries) {
      put(key);
      put(value);
    }
  }
  template <typename... Alternatives>
  void put(const std::variant<Alternatives...>& value) {
    put(value.index());
    std::visit([this](const auto& held) { this->put(held); }, value);
  }
  void put(const Struct auto& value) {
    const size_t start = bytes.size();
    boost::pfr::for_each_field(value, [this](const auto& member) { this->put(member); });
    Writer length;
    length.put(bytes.size() - start);
    bytes.insert(start, length.bytes);
  }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes)
      : bytes_(bytes), memory_(std::min(kLeastMemory + kMemoryPerByte * bytes.size(), kMostMemory)) {
    require(bytes.size() <= kMaxMessageBytes, "is too large");
  }

  void finish() const { require(bytes_.empty(), "has bytes after its end"); }

  template <std::unsigned_integral Number>
  void get(Number& number) {
    number = static_cast<Number>(natural(std::numeric_limits<Number>::max()));
  }
  template <std::signed_integral Number>
  void get(Number& number) {
    const uint64_t folded = natural(std::numeric_limits<std::make_unsigned_t<Number>>::max());
    number = static_cast<Number>(folded >> 1 ^ (0 - (folded & 1)));
  }
  template <typename Enum>
    requires std::is_enum_v<Enum>
  void get(Enum& value) {
    value = static_cast<Enum>(natural(static_cast<uint64_t>(last_of(value))));
  }
  void get(Raw auto& value) { take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value); }
  void get(std::string& text) { text = take(natural()); }
  void get(std::optional<Error>& error) {
    if (!next<bool>()) return;
    const auto kind = next<ErrorKind>();
    error.emplace(kind, next<std::string>());
  }
  template <typename Value>
  void get(std::optional<Value>& value) {
    value = next<bool>() ? std::optional(next<Value>()) : std::nullopt;
  }
  template <typename Item>
  void get(std::vector<Item>& items) {
    const size_t size = count(sizeof(Item));
    items.reserve(size);
    for (size_t i = 0; i < size; ++i) items.push_back(next<Item>());
  }
  template <typename Key, typename Value>
  void get(std::map<Key, Value>& entries) {
    for (size_t left = count(kMapNodeBytes); left > 0; --left) get(entries[next<Key>()]);
  }
  template <typename... Alternatives>
  void get(std::variant<Alternatives...>& value) {
    const uint64_t index = natural(sizeof...(Alternatives) - 1);
    uint64_t each = 0;
    ((each++ == index ? get(value.template emplace<Alternatives>()) : void()), ...);
  }
  // Members that the sender did not know keep their defaults, and those that we do not know are skipped.
  void get(Struct auto& value) {
    const std::string_view members = take(natural());
    const std::string_view rest = std::exchange(bytes_, members);
    boost::pfr::for_each_field(value, [this](auto& member) {
      if (!bytes_.empty()) this->get(member);
    });
    bytes_ = rest;
  }

  template <typename Value>
  Value next() {
    Value value{};
    get(value);
    return value;
  }

 private:
  static void require(bool holds, const char* fault) {
    if (!holds) fail(ErrorKind::network, "a message of the fleet {}", fault);
  }

  std::string_view take(uint64_t size) {
    require(size <= bytes_.size(), "ends early");
    const std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(size);
    return taken;
  }

  uint64_t natural(uint64_t highest = std::numeric_limits<uint64_t>::max()) {
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
      const uint64_t byte = static_cast<unsigned char>(take(1)[0]);
      require(shift < 63 || byte <= 1, "has a number of over 64 bits");
      number |= (byte & 0x7F) << shift;
      if (byte < 0x80) break;
    }
    require(number <= highest, "has a number that is out of range");
    return number;
  }

  // Each item takes at least a byte.
  size_t count(size_t item_bytes) {
    const uint64_t size = natural();
    require(size <= bytes_.size(), "ends early");
    require(size * item_bytes <= memory_, "would take too much memory");
    memory_ -= size * item_bytes;
    return size;
  }

  std::string_view bytes_;
  size_t memory_;
};

}  // namespace

template <typename Message>
std::string encode(const Message& message) {
  Writer writer;
  writer.put(message);
  return std::move(writer.bytes);
}

template <typename Message>
Message decode(std::string_view bytes) {
  Reader reader(bytes);
  auto message = reader.next<Message>();
  reader.finish();
  return message;
}

template std::string encode(const Announcement&);
template std::string encode(const Order&);
template std::string encode(const Answer&);
template std::string encode(const Bulletin&);
template Announcement decode(std::string_view);
template Order decode(std::string_view);
template Answer decode(std::string_view);
template Bulletin decode(std::string_view);

}  // namespace scoria::fleet
