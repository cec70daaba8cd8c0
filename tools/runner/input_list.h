// The input lists of ExecuTorch's and Qualcomm's runners: a line for each call, with a file for each input.
#pragma once

#include "format/schema.h"

namespace dragonet::runner {

using FileList = std::vector<std::string>;

struct InputList {
  std::vector<FileList> calls;  // Each one's files, in the method's order.
  std::string warning;          // If some may have been meant for other inputs.
};

// Entries of the form name:=file go by their names if the method has those, in either case, and in order if it has none
// of them.
Result<InputList> parse_input_list(std::string_view text, const schema::Method& method);
// A warning if one of the files, which are in order, is named for another input than its own. Otherwise empty.
std::string describe_swap(std::span<const std::string> files, const schema::Method& method);

}  // namespace dragonet::runner
