#include "calls.h"

#include "frame_files.h"
#include "input_list.h"
#include "report.h"
#include "runtime/signature.h"

namespace dragonet::runner {

Result<int> method_of(const Program& program, const Arguments& arguments) {
  if (arguments.has("--method")) return program.find_method(arguments.text("--method"));
  DGN_REQUIRE(!program.methods().empty(), "the program has no method");
  return 0;
}

bool has_input_files(const Arguments& arguments) { return arguments.positionals().size() > 1; }

Result<Call> read_call(const Program& program, int method, const Arguments& arguments) {
  const schema::Method& signature = program.methods()[method];
  const auto files = std::span(arguments.positionals()).subspan(1);
  DGN_TRY(check_count("input", signature, signature.inputs, files.size()));
  Call call{method};
  for (size_t i = 0; i < files.size(); ++i) {
    DGN_LET(const Tensor input, read_input(files[i], signature.inputs[i], program, arguments));
    call.add(input);
  }
  if (const std::string swap = describe_swap(files, signature); !swap.empty()) warn(swap);
  return call;
}

}  // namespace dragonet::runner
