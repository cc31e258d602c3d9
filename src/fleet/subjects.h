// The fleet's subjects. A worker's name comes first in all of its own, so that the broker can confine it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace scoria::fleet {

// Any part may be a wildcard. An instance is one run of a worker, and a link is GATEWAY.SERIAL.
inline std::string announcement_subject(std::string_view worker, std::string_view instance) {
  return formatted("scoria.announce.{}.{}", worker, instance);
}
inline std::string order_subject(std::string_view worker, std::string_view instance, std::string_view link) {
  return formatted("scoria.order.{}.{}.{}", worker, instance, link);
}
inline std::string answer_subject(std::string_view worker, std::string_view link) {
  return formatted("scoria.answer.{}.{}", worker, link);
}
inline std::string bulletin_subject(std::string_view gateway) {
  return formatted("scoria.bulletin.{}", gateway);
}

// What stands between the dots.
std::vector<std::string_view> parts_of(std::string_view subject);

// 1 to 64 letters, digits, hyphens and underscores.
bool is_name(std::string_view text);

// A name that no other process has.
std::string fresh_name();

}  // namespace scoria::fleet
