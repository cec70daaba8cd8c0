// Makes the probes of the self-test, which runtime/self_test.h runs on a device.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/trial/trace.h"

namespace dragonet {

// The probe for a method's plan. It has no steps if no made-up input suits the method. Of the example it uses only
// which inputs are masks. The noise has one of a few fixed ranges, or one that the file's own limits call for.
Result<schema::Probe> make_probe(const Tracer& tracer, const Assignment& assignment, const schema::Plan& plan);

// Which methods get a probe: the least graph of each signature, and then others while they add little to the compile
// and to the first load.
std::vector<bool> methods_to_probe(const Model& model, std::span<const Assignment> assignments);

// Gives a plan's probe to its quicker forms, which compute the same at the first positions. Returns the plan that a
// call at those would take.
int share_probe(schema::Variant& variant, int plan);

}  // namespace dragonet
