#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/tensor.h"

namespace dragonet {

struct UnreadableWeight : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Floats that stay in the user's files, and are widened to fp32 anew for each use. So a large model is never in memory
// whole.
class StoredWeight : public std::enable_shared_from_this<StoredWeight> {
 public:
  struct Part {
    std::string path;
    int64_t offset = 0;
    TensorType type;

    void fields(auto& field) {
      field("path", path);
      field("offset", offset);
      field("type", type);
    }
  };

  // The parts are matrices of one width, and follow each other.
  static Result<std::shared_ptr<StoredWeight>> open(std::span<const Part> parts);

  const TensorType& type() const { return type_; }
  // Throws std::bad_alloc, or UnreadableWeight if a file has changed since it was opened.
  Tensor read() const;

 private:
  TensorType type_{DType::kFloat32, {0, 0}};
  std::vector<std::pair<Part, FileStamp>> parts_;
};

}  // namespace dragonet
