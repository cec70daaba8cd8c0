#pragma once

#include <string>

#include "ops/op.h"

namespace dragonet::ops {

// A user-defined operator, whose kernel is found by name when the program loads. See runtime/custom_kernels.h.
struct Custom {
  static constexpr Effect kEffect = Effect::kOpaque;
  std::string kernel;
  // These give the results' types. All results' sizes are in one flat list, so that a Sized can bind them.
  std::vector<DType> dtypes;
  std::vector<int64_t> ranks, sizes;

  static constexpr std::string_view name() { return "custom"; }
  void fields(auto& field) {
    field("kernel", kernel);
    field("dtypes", dtypes);
    field("ranks", ranks);
    field("sizes", sizes);
  }
  Result<Types> infer(TypeList /*inputs*/) const {
    DGN_REQUIRE(!dtypes.empty() && dtypes.size() == ranks.size(), "each result needs a dtype and a rank");
    Types results;
    std::span<const int64_t> rest = sizes;
    for (size_t i = 0; i < dtypes.size(); rest = rest.subspan(ranks[i++])) {
      DGN_REQUIRE(ranks[i] >= 0 && ranks[i] <= std::min<int64_t>(kMaxRank, std::ssize(rest)), "the rank ", ranks[i],
                  " is out of range");
      results.push_back({dtypes[i]});
      std::ranges::copy(rest.first(ranks[i]), std::back_inserter(results.back().shape));
    }
    return results;
  }
  Status evaluate(Views /*inputs*/, Views /*outputs*/) const { return invalid(kernel, " has no reference kernel"); }
};

inline void add_custom(OpRegistry& registry) { registry.add<Custom>(); }

}  // namespace dragonet::ops
