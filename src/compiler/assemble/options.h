#pragma once

#include <functional>

#include "format/schema.h"

namespace dragonet {

enum class CheckLevel {
  kNone,
  kQuick,  // Whole, unless emulation would take long.
  kFull,
};

inline std::span<const std::string_view> names_of(CheckLevel /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"none", "quick", "full"};
  return kNames;
}

// The precision that the user wants for one module, by its exact name.
struct Override {
  std::string module, precision;

  void fields(auto& field) {
    field("module", module);
    field("precision", precision);
  }
};

enum class Sharing { kWhereItPays, kAlways, kNever };

inline std::span<const std::string_view> names_of(Sharing /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"where_it_pays", "always", "never"};
  return kNames;
}

struct CompileOptions {
  bool fallback = true;
  CheckLevel check = CheckLevel::kQuick;
  std::vector<Override> overrides;
  // Operators that an earlier compile of the model left on the CPU, and that are to stay there.
  std::vector<schema::Placement> on_cpu;
  bool follows_placement = false;  // Beside those, only nodes that overflow leave the accelerator.
  double min_sqnr = -1;  // In decibels. 0 asks for just the named precision, and a negative number for the default.
  bool quick = false;    // Weights are just rounded to the nearest step.
  // Each layer's error is measured on the example, not on a calibration input.
  bool trace_example = false;
  Sharing share_weights = Sharing::kWhereItPays;  // Between the NPU's graphs.
  bool online_prepare = false;                    // The file keeps what another NPU needs to compile it.
  bool tune = false;
  bool precompiled = false;  // The model brings the accelerator's code; see precompiled.h.
  // The most weights in one of the NPU's contexts. Its 4 GB must hold the graphs' buffers too.
  int64_t shard_bytes = int64_t{1} << 30;

  void fields(auto& field) {
    field("fallback", fallback);
    field("check", check);
    field("overrides", overrides);
    field("on_cpu", on_cpu);
    field("follows_placement", follows_placement);
    field("min_sqnr", min_sqnr);
    field("quick", quick);
    field("trace_example", trace_example);
    field("share_weights", share_weights);
    field("online_prepare", online_prepare);
    field("tune", tune);
    field("precompiled", precompiled);
    field("shard_bytes", shard_bytes);
  }
};

// Told the stage that the compiler is at, and how much of it is done, from 0 to 1. An error from it cancels the
// compile.
using Progress = std::function<Status(const std::string& stage, double done)>;

}  // namespace dragonet
