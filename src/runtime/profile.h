#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace dragonet {

// Records how long each step of a run takes. Recording allocates, so a run that is profiled is a little slower.
class Profile {
 public:
  struct Event {
    std::string op, kernel, module, backend;
    double multiply_adds = 0;  // The direct algorithm's count, or about one per element if it multiplies nothing.
    double bytes = 0;          // The size of the inputs, weights and results, each counted once.
    double start = 0, seconds = 0;

    void fields(auto& field) {
      field("op", op);
      field("kernel", kernel);
      field("module", module);
      field("backend", backend);
      field("multiply_adds", multiply_adds);
      field("bytes", bytes);
      field("start", start);
      field("seconds", seconds);
    }
  };

  // Runs `work`, and if there is a profile, adds the event that `describe` gives.
  static auto timed(Profile* profile, const auto& work, const auto& describe) {
    if (profile == nullptr) return work();
    const double start = profile->now();
    auto result = work();
    const double seconds = profile->now() - start;
    Event& event = profile->events.emplace_back(describe());
    event.start = start;
    event.seconds = seconds;
    return result;
  }

  // Returns the seconds since the profile began.
  double now() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - origin_).count(); }

  std::vector<Event> events;

 private:
  std::chrono::steady_clock::time_point origin_ = std::chrono::steady_clock::now();
};

}  // namespace dragonet
