#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/tensor.h"

namespace dragonet {

// An fp32 constant that the front end reads again for each use, so that a large model is never wholly in memory.
class StoredWeight : public std::enable_shared_from_this<StoredWeight> {
 public:
  // Reads the weight, and throws if that fails.
  using Read = std::function<Tensor()>;

  StoredWeight(const Shape& shape, Read read) : type_{DType::kFloat32, shape}, read_(std::move(read)) {}

  const TensorType& type() const { return type_; }
  Tensor read() const { return read_(); }
  // Returns this weight times 2^exponent. Equal exponents give the same object, so that graphs which share the weight
  // quantize and store it once.
  std::shared_ptr<const StoredWeight> scaled(int exponent) const;

 private:
  TensorType type_;
  Read read_;
  mutable std::map<int, std::shared_ptr<const StoredWeight>> scaled_;
};

}  // namespace dragonet
