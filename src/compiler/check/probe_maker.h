// Makes the probes of the self-test, which runtime/self_test.h runs on a device.
//
// A probe is a recipe for noise inputs, together with checksums of what the accelerator's steps should give for them.
// The checksums come from a simulation on the CPU, so making a probe costs no emulation.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/trial/trace.h"

namespace dragonet {

// Returns the probe for a method's plan. The probe has no steps if no made-up input suits the method. The example is
// used only to tell which inputs are masks. The noise has one of a few fixed ranges, or one that the file's own limits
// call for.
Result<schema::Probe> make_probe(const Tracer& tracer, const Assignment& assignment, const schema::Plan& plan);

// Returns which methods get a probe: the smallest graph of each signature, and then others as long as they add little
// to the compile and to the first load.
std::vector<bool> methods_to_probe(const Model& model, std::span<const Assignment> assignments);

// Copies a plan's probe to its forms for shorter contexts, which compute the same at the first positions. Returns the
// plan that a call at those positions would use.
int share_probe(schema::Variant& variant, int plan);

}  // namespace dragonet
