// The input lists of ExecuTorch's and Qualcomm's runners: a line for each call, with a file for each input.
#pragma once

#include "format/schema.h"

namespace dragonet::runner {

using FileList = std::vector<std::string>;

struct InputList {
  std::vector<FileList> calls;  // Each call's files, in the order of the method's inputs.
  std::string warning;          // This is set if some files may have been meant for other inputs.
};

// Entries of the form name:=file are matched to the inputs by name, ignoring case. They go in order if none of the
// names is an input's.
Result<InputList> parse_input_list(std::string_view text, const schema::Method& method);
// Returns a warning if a file's name suggests a different input than its position does, or else an empty string.
std::string describe_swap(std::span<const std::string> files, const schema::Method& method);

}  // namespace dragonet::runner
