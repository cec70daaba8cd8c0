// The CPU backend's data in a file. It lists operators, and their kernels are chosen when the file is loaded.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/kernels/half_use.h"
#include "backends/cpu/kernels/packing.h"
#include "format/slot.h"

namespace dragonet::cpu {

struct StepData {
  std::string op;
  Tree attributes;
  std::vector<SlotId> inputs, outputs;
  Packing packing = Packing::kNone;
  Shape weight_shape;  // If there is a packing, this is the weight's shape before it was packed.
  HalfUse half;
  std::string origin;  // The source location that run-time errors name.
  std::string module;  // The module that profiles name.
  // The step's result has no slot. It becomes the next step's first input, whichever slot that step lists. See Chain.
  bool feeds_next = false;
  // Each of a convolution's groups merges this many of the model's groups. The weights between those are zeros, which
  // must not spread a NaN.
  int64_t merged_groups = 1;
  // The stored panels belong to another layer, whose weight is this layer's with the first and last axes swapped.
  bool transposed = false;
  // If not negative, the step writes only the columns of its slot from this one on, so that several steps together
  // produce a concatenation.
  int64_t first_column = -1;

  void fields(auto& field) {
    field("op", op);
    field("attributes", attributes);
    field("inputs", inputs);
    field("outputs", outputs);
    field("packing", packing);
    field("weight_shape", weight_shape);
    field("half", half);
    field("origin", origin);
    field("module", module);
    field("feeds_next", feeds_next);
    field("merged_groups", merged_groups);
    field("transposed", transposed);
    field("first_column", first_column);
  }
};

struct PartitionData {
  std::vector<TensorType> inputs, outputs;
  std::vector<Slot> slots;
  int64_t arena_bytes = 0;
  std::vector<StepData> steps;
  // If any shape varies, there is no arena. Every result's home is "computed", and `results` lists the outputs.
  bool dynamic = false;
  std::vector<SlotId> results;

  void fields(auto& field) {
    field("inputs", inputs);
    field("outputs", outputs);
    field("slots", slots);
    field("arena_bytes", arena_bytes);
    field("steps", steps);
    field("dynamic", dynamic);
    field("results", results);
  }
};

struct BackendData {
  std::vector<PartitionData> partitions;

  void fields(auto& field) { field("partitions", partitions); }
};

}  // namespace dragonet::cpu
