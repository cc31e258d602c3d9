#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace scoria::fleet {

// A program that ends with this object, or with the thread that started it. Ctrl-C does not reach it.
class ChildProcess {
 public:
  // The first argument is its file.
  explicit ChildProcess(const std::vector<std::string>& arguments);
  // Sends SIGTERM, and waits.
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  pid_t id() const { return id_; }
  bool has_ended();

 private:
  pid_t id_ = 0;
  bool has_ended_ = false;
};

}  // namespace scoria::fleet
