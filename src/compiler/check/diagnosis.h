#pragma once

#include <map>
#include <set>
#include <string>

namespace dragonet {

// What a check has found wrong with one graph on the accelerator. The compile's loop decides what follows from it.
struct Diagnosis {
  std::map<int, std::string> at_fault;  // Nodes, each with the reason.
  std::set<int> cuts;                   // Nodes that fail only in one partition with those before them.
  bool needs_precise_forms = false;     // The quick forms of its functions leave too thin a margin.

  bool empty() const { return at_fault.empty() && cuts.empty() && !needs_precise_forms; }
};

}  // namespace dragonet
