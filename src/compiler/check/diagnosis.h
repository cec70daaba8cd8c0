// The result of a failed check.
#pragma once

#include <map>
#include <set>
#include <string>

namespace dragonet {

// What a check found wrong with one graph on the accelerator. The compile's loop decides what to do about it.
struct Diagnosis {
  std::map<int, std::string> at_fault;  // Nodes, each with the reason.
  std::set<int> cuts;                   // Nodes that fail only when they share a partition with the nodes before them.
  bool needs_precise_forms = false;  // The fast formulas for the graph's functions leave too thin a margin of accuracy.

  bool empty() const { return at_fault.empty() && cuts.empty() && !needs_precise_forms; }
};

}  // namespace dragonet
