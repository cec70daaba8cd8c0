// The parts of a result that are each judged on their own scale, as far as the graph shows them.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet {

struct OutputParts {
  struct Part {
    bool is_whole = false;        // It holds whole numbers, which must be exact.
    bool is_probability = false;  // Zero is its natural origin, and a small one matters little.
  };

  std::vector<Part> parts;
  std::optional<Tensor> labels;  // int32: each element's position in `parts`. Nothing if there is only one part.
};

// For each of `ids`: one part for each place in the model whose results are joined into it.
std::vector<OutputParts> find_parts(const Graph& graph, const ValueIds& ids);

}  // namespace dragonet
