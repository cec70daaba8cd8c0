// What a file holds for the CPU backend: operators, not kernels, which are chosen when it is loaded.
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
  Shape weight_shape;  // With a packing, the shape of the second input before it was packed.
  HalfUse half;
  std::string origin;  // For errors at run time.
  std::string module;  // For profiles.
  // Its result has no slot, and is the first input of the next step, whatever that lists. See Chain.
  bool feeds_next = false;
  // Each of a convolution's groups is so many of the model's, and the weights between those are zeros that must not
  // pass a NaN on.
  int64_t merged_groups = 1;
  // The panels are another layer's, whose weight is this one's with the first and the last axis swapped.
  bool transposed = false;
  // If not negative, the result is only the columns of its slot from this one on, so that several steps make up a
  // concatenation.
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
  // If any shape varies there is no arena: every result's home is "computed", and `results` names the outputs.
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
