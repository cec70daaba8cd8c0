// The profiler behind `dragonet profile`, `dragonet-run profile` and Python's `Profile`.
#pragma once

#include "measure/call.h"

namespace dragonet::measure {

// The steps of each profiled run.
using ProfiledRuns = std::vector<std::vector<Profile::Event>>;

// Returns "seconds", the total of the steps' median times, and three lists of timings:
//   "steps" has each step in order, with its median time over the runs;
//   "operators" adds those up by operator and kernel, slowest first;
//   "modules" adds them up by PyTorch module, slowest first. Only the first `depth` parts of a module's name count.
Tree::Map summarize_profile(const ProfiledRuns& runs, int64_t depth = INT64_MAX);

// Returns the method to profile if the user gives neither a method nor inputs. That is the first, except in a language
// or speech model, whose first method only looks up a token's embedding.
Result<int> method_to_profile(const Program& program);

// Profiles `runs` calls in a new session, each from the initial state. With 0 it makes 10, or 1 on the emulator.
// The report has the summary, and under "runs" the steps of every run, from which a trace can be written.
Result<Tree::Map> profile_call(const std::shared_ptr<const Program>& program, const Call& call, int64_t runs,
                               int64_t depth = INT64_MAX, Interruption* interruption = nullptr);

}  // namespace dragonet::measure
