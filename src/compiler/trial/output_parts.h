// Splits a result into the parts that the graph concatenates into it, such as boxes and scores. Each part's accuracy is
// measured on its own scale.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet {

struct OutputParts {
  struct Part {
    bool is_whole = false;        // The part holds whole numbers, which must be exact.
    bool is_probability = false;  // The part is measured from zero, not from its mean, and small values matter little.
  };

  std::vector<Part> parts;
  std::optional<Tensor> labels;  // An int32 index into `parts` for each element, or nothing if there is only one part.
};

// Returns the parts of each of `ids`: one for each place in the model whose results are concatenated into it.
std::vector<OutputParts> find_parts(const Graph& graph, const ValueIds& ids);

}  // namespace dragonet
