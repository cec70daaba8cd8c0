// Attention that reads its heads directly from the projections' outputs, which saves four transposes.
#pragma once

#include "ops/matmul.h"

namespace dragonet::ops {

// Inputs: the three tensors that hold the queries, the keys and the values, and optionally Attention's mask.
struct StridedAttention {
  // A strided view of a tensor as one of Attention's operands. The last axis is contiguous.
  struct Heads {
    Shape shape;
    Dims strides;  // The strides of the first three axes.
    int64_t offset = 0;

    static Heads dense(const Shape& shape);
    int64_t row(int64_t batch, int64_t head, int64_t token) const {
      return offset + batch * strides[0] + head * strides[1] + token * strides[2];
    }
    void fields(auto& field) {
      field("shape", shape);
      field("strides", strides);
      field("offset", offset);
    }
  };

  Attention attention;
  Heads queries, keys, values;
  bool tokens_first = false;  // The result is [B, L, H, V], as the next layer takes it.

  static StridedAttention dense(const Attention& attention, const Shape& q, const Shape& k, const Shape& v) {
    return {attention, Heads::dense(q), Heads::dense(k), Heads::dense(v)};
  }
  Heads results() const;

  static constexpr std::string_view name() { return "strided_attention"; }
  void fields(auto& field) {
    attention.fields(field);
    field("queries", queries);
    field("keys", keys);
    field("values", values);
    field("tokens_first", tokens_first);
  }
  double work(TypeList inputs, TypeList outputs) const;
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

}  // namespace dragonet::ops
