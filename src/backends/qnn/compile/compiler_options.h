#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace dragonet::qnn {

enum class Sharing { kWhereItPays, kAlways, kNever };

inline std::span<const std::string_view> names_of(Sharing /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"where_it_pays", "always", "never"};
  return kNames;
}

struct CompilerOptions {
  Sharing share_weights = Sharing::kWhereItPays;  // Whether the NPU's graphs share weights.
  bool online_prepare = false;  // The file keeps the operator lists, from which another NPU can compile it.
  bool tune = false;
  bool counts_cycles = false;  // Count cycles even if that takes a slow second compile.
  // The most bytes of weights in one of the NPU's contexts.
  int64_t shard_bytes = int64_t{1} << 30;
  // The emulator cannot load shared weights. If they take fewer bytes than this, the file also keeps the uncompiled
  // graphs with their own copy of the weights, which the emulator compiles on loading.
  int64_t emulated_bytes = 0;

  void fields(auto& field) {
    field("share_weights", share_weights);
    field("online_prepare", online_prepare);
    field("tune", tune);
    field("counts_cycles", counts_cycles);
    field("shard_bytes", shard_bytes);
    field("emulated_bytes", emulated_bytes);
  }
};

}  // namespace dragonet::qnn
