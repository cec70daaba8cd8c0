#include "compiler/trial/helper_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>

#include "base/file.h"
#include "base/log.h"
#include "base/record.h"
#include "compiler/graph/spill.h"

namespace dragonet {
namespace {

struct Reply {
  int32_t error_code = 0;
  std::string error;
  Tree result;

  void fields(auto& field) {
    field("error_code", error_code);
    field("error", error);
    field("result", result);
  }
};

// Moves `fd` above the reserved numbers, so that setting up the child's descriptors cannot overwrite it.
Result<Descriptor> above_reserved(int fd) {
  const Descriptor low(fd);
  Descriptor high(low.valid() ? fcntl(fd, F_DUPFD_CLOEXEC, kHelperReplyFd + 1) : -1);
  if (!high.valid()) return system_error("cannot talk to the helper");
  return high;
}

// The file has no name, so nothing is left behind whatever happens to either process.
Result<Descriptor> nameless_file() { return above_reserved(memfd_create("dragonet", MFD_CLOEXEC)); }

Status send(int fd, const Container& message) {
  DGN_LET(const Bytes bytes, write_container(message));
  for (const Bytes& constant : message.constants) release_pages(constant);
  return write_all(fd, bytes.span());
}

Result<Container> receive(int fd) {
  DGN_LET(const Bytes bytes, map_file(fd));
  return read_container(bytes, false);
}

// Kills and reaps the process unless it has been waited for.
class Child {
 public:
  explicit Child(pid_t pid) : pid_(pid) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ < 0) return;
    kill(pid_, SIGKILL);
    wait();
  }

  int wait() {
    int status = 0;
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = -1;
    return status;
  }

 private:
  pid_t pid_;
};

Result<pid_t> spawn(const std::string& path, std::string command, int request, int reply, int chatter) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, chatter, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, chatter, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, request, kHelperRequestFd);
  posix_spawn_file_actions_adddup2(&actions, reply, kHelperReplyFd);
  std::string name = path;
  const std::array<char*, 3> arguments = {name.data(), command.data(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, path.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return pid;
  return fail(ErrorCode::kUnavailable, "cannot start ", path, ": ", std::strerror(error), "; reinstall Dragonet");
}

// Reads what the helper prints until it closes its end by exiting.
Status follow(int chatter, double timeout_seconds, const std::function<Status()>& poll_caller) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_seconds);
  std::array<char, 4096> text{};
  while (std::chrono::steady_clock::now() < deadline) {
    if (poll_caller) DGN_TRY(poll_caller());
    pollfd readable{chatter, POLLIN, 0};
    if (poll(&readable, 1, 100) <= 0) continue;
    const ssize_t size = read(chatter, text.data(), text.size());
    if (size == 0) return poll_caller ? poll_caller() : Status();
    if (size > 0 && verbose()) DGN_TRY(write_all(STDERR_FILENO, std::as_bytes(std::span(text).first(size))));
  }
  return fail(ErrorCode::kBackend, "Qualcomm's library did not finish in ", timeout_seconds, " s");
}

}  // namespace

Result<Container> HelperProcess::call(std::string_view command, const Container& request,
                                      double timeout_seconds) const {
  DGN_LET(const Descriptor request_file, nameless_file());
  DGN_LET(const Descriptor reply_file, nameless_file());
  DGN_TRY(send(request_file.get(), request));
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return system_error("cannot talk to the helper");
  const Descriptor chatter(ends[0]);
  DGN_LET(Descriptor childs_end, above_reserved(ends[1]));
  DGN_LET(const pid_t pid, spawn(path, std::string(command), request_file.get(), reply_file.get(), childs_end.get()));
  Child child(pid);
  childs_end = Descriptor();
  DGN_TRY(follow(chatter.get(), timeout_seconds, poll));

  const int status = child.wait();
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
    return fail(ErrorCode::kOutOfMemory, "the helper process was killed, most likely because memory ran out");
  }
  if (WIFSIGNALED(status))
    return fail(ErrorCode::kBackend, "Qualcomm's library crashed (", strsignal(WTERMSIG(status)), ")");
  Result<Container> message = receive(reply_file.get());
  if (!message.ok())
    return fail(ErrorCode::kBackend, "Qualcomm's library exited with status ", WEXITSTATUS(status), " and no answer");
  DGN_LET(Reply reply, parse<Reply>(message->description));
  if (reply.error_code != 0) return fail(static_cast<ErrorCode>(reply.error_code), reply.error);
  return Container{std::move(reply.result), std::move(message->constants)};
}

int serve_helper_command(HelperCommand command) {
  // The helper dies with its parent, even if the parent is killed. If that has already happened, the output pipe has no
  // reader, which the poll detects.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (pollfd output{STDOUT_FILENO, 0, 0}; poll(&output, 1, 0) > 0) return 1;
  const Result<Container> request = receive(kHelperRequestFd);
  Result<Container> result = request.ok() ? command(*request) : request;
  const Container reply =
      result.ok() ? Container{to_tree(Reply{.result = result->description}), result->constants}
                  : Container{to_tree(Reply{static_cast<int32_t>(result.error().code()), result.error().message()})};
  return send(kHelperReplyFd, reply).ok() ? 0 : 1;
}

}  // namespace dragonet
