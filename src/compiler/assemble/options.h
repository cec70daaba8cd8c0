#pragma once

#include <functional>

#include "format/schema.h"

namespace dragonet {

enum class CheckLevel {
  kNone,
  kQuick,  // Emulates the whole graph, unless that would take long.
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

// The options that apply to every backend. A backend may have further options.
struct CompileOptions {
  bool fallback = true;
  CheckLevel check = CheckLevel::kQuick;
  std::vector<Override> overrides;
  // Operators that an earlier compile of the model left on the CPU, and that are to stay there.
  std::vector<schema::Placement> on_cpu;
  bool follows_placement = false;  // Apart from `on_cpu`, only nodes that overflow leave the accelerator.
  double min_sqnr = -1;  // In decibels. 0 asks for just the named precision, and a negative number for the default.
  bool quick = false;    // Quantize weights by rounding to nearest, without GPTQ or equalization.
  // Each layer's error is measured on the example, not on a calibration input.
  bool trace_example = false;
  bool precompiled = false;  // The model contains code compiled for the accelerator; see precompiled.h.

  // Returns whether the user has traded accuracy or checking for a short compile.
  bool is_hurried() const { return quick || check == CheckLevel::kNone; }
  void fields(auto& field) {
    field("fallback", fallback);
    field("check", check);
    field("overrides", overrides);
    field("on_cpu", on_cpu);
    field("follows_placement", follows_placement);
    field("min_sqnr", min_sqnr);
    field("quick", quick);
    field("trace_example", trace_example);
    field("precompiled", precompiled);
  }
};

// Receives the name of the compiler's current phase and the fraction of it that is done, from 0 to 1. Returning an
// error cancels the compile.
using Progress = std::function<Status(const std::string& stage, double done)>;

}  // namespace dragonet
