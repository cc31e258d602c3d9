#include "fleet/child_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "base/error.h"

namespace scoria::fleet {

ChildProcess::ChildProcess(const std::vector<std::string>& arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  const pid_t parent = ::getpid();
  id_ = ::fork();
  if (id_ < 0) {
    fail(ErrorKind::io, "cannot start {}: {}", printable(arguments[0]),
         std::generic_category().message(errno));
  }
  if (id_ > 0) return;
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() == parent) ::execv(pointers[0], pointers.data());
  ::_exit(127);
}

ChildProcess::~ChildProcess() {
  if (has_ended()) return;
  ::kill(id_, SIGTERM);
  ::kill(id_, SIGCONT);  // somebody may have frozen it, to see what happens
  while (::waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
}

bool ChildProcess::has_ended() {
  has_ended_ = has_ended_ || ::waitpid(id_, nullptr, WNOHANG) == id_;
  return has_ended_;
}

}  // namespace scoria::fleet
