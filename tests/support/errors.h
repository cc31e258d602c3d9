#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "scoria/error.h"

namespace scoria::testing {

// Whether `action` throws a one-line Error of `kind` whose message contains `fragment`.
template <typename Action>
::testing::AssertionResult fails_with(ErrorKind kind, std::string_view fragment, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.kind() == kind && message.find(fragment) != std::string_view::npos &&
        message.find('\n') == std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure()
           << "failed with kind " << static_cast<int>(error.kind()) << ": " << message;
  }
  return ::testing::AssertionFailure() << "did not fail";
}

}  // namespace scoria::testing
