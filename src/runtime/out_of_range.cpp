#include "runtime/out_of_range.h"

#include <cmath>

namespace dragonet {
namespace {

double largest_magnitude(const TensorView& tensor) {
  double largest = 0;
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i)
    largest = std::max(largest, std::fabs(tensor.get(i)));
  return largest;
}

}  // namespace

std::string describe_out_of_range(const Program& program, int method, Views inputs, const Slot* at_fault,
                                  std::string_view cause) {
  const schema::Program& description = program.file().program;
  const std::vector<schema::Port>& ports = description.methods[method].inputs;
  std::string subject;
  if (at_fault == nullptr) {
    subject = "this call";
    for (size_t i = 0; i < inputs.size(); ++i) {
      subject += cat(i == 0 ? ", in which" : " and", " the input '", ports[i].name, "' reaches ",
                     largest_magnitude(inputs[i]), i + 1 == inputs.size() ? "," : "");
    }
  } else if (at_fault->home == Home::kState) {
    subject = cat("the state '", description.states[at_fault->at].name, "'");
  } else {
    subject = cat("the input '", ports[at_fault->at].name, "'");
  }
  return cat(subject, " is out of range for ", program.variant().target, ": ", cause);
}

}  // namespace dragonet
