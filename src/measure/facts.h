// The entries that several reports share.
#pragma once

#include "runtime/session.h"

namespace dragonet::measure {

// Returns "target", "emulated" and "skipped" for the variant that is running, which may have taken over from `loaded`.
Tree::Map variant_facts(const Program& loaded);

// Returns "operators", the number of operators on each backend, and "fallbacks", the number of them that left the
// accelerator for each reason.
Tree::Map placement_facts(const Program& loaded);

// Returns a sentence for each reason why the times are not purely those of the variant `timed`. `session` may be null.
Tree::List timing_warnings(const Program& timed, Session* session);

bool is_speech_model(const Program& program);

// Returns the name of the CPU kernels in use, such as "avx2", or "no" in a build without the CPU backend.
std::string instruction_set();

inline void append(Tree::Map& report, const Tree::Map& more) { report.insert(report.end(), more.begin(), more.end()); }

}  // namespace dragonet::measure
