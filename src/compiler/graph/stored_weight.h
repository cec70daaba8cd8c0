#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/tensor.h"

namespace dragonet {

// A constant in fp32 that the front end reads anew for each use, so that a large model is never in memory whole.
class StoredWeight : public std::enable_shared_from_this<StoredWeight> {
 public:
  // It throws if the weight can no longer be read.
  using Read = std::function<Tensor()>;

  StoredWeight(const Shape& shape, Read read) : type_{DType::kFloat32, shape}, read_(std::move(read)) {}

  const TensorType& type() const { return type_; }
  Tensor read() const { return read_(); }
  // This weight times 2^exponent. Graphs that ask for the same one share it, and so round and store it once.
  std::shared_ptr<const StoredWeight> scaled(int exponent) const;

 private:
  TensorType type_;
  Read read_;
  mutable std::map<int, std::shared_ptr<const StoredWeight>> scaled_;
};

}  // namespace dragonet
