#include "runtime/out_of_range.h"

#include "base/extremes.h"

namespace dragonet {

Status check_input_limits(const schema::Plan& plan, Views inputs, Slot& at_fault) {
  for (const schema::InputLimit& limit : plan.limits) {
    DGN_REQUIRE(limit.input >= 0 && limit.input < std::ssize(inputs), "there is no input ", limit.input);
    const double peak = extremes_of(inputs[limit.input]).magnitude();
    if (!(peak > limit.most || (peak > 0 && peak < limit.least))) continue;
    at_fault.home = Home::kInput;
    at_fault.at = limit.input;
    return fail(ErrorCode::kOutOfRange, "it reaches ", peak,
                ", and in fp16 this model is accurate only for inputs that ",
                peak > limit.most ? "stay under " : "reach ", peak > limit.most ? limit.most : limit.least);
  }
  return {};
}

std::string describe_out_of_range(const Program& program, int method, Views inputs, const Slot* at_fault,
                                  std::string_view cause) {
  const schema::Program& description = program.file().program;
  const std::vector<schema::Port>& ports = description.methods[method].inputs;
  std::string subject;
  if (at_fault == nullptr) {
    subject = "this call";
    for (size_t i = 0; i < inputs.size(); ++i) {
      subject += cat(i == 0 ? ", in which" : " and", " the input '", ports[i].name, "' reaches ",
                     extremes_of(inputs[i]).magnitude(), i + 1 == inputs.size() ? "," : "");
    }
  } else if (at_fault->home == Home::kState) {
    subject = cat("the state '", description.states[at_fault->at].name, "'");
  } else {
    subject = cat("the input '", ports[at_fault->at].name, "'");
  }
  return cat(subject, " is out of range for ", program.variant().target, ": ", cause);
}

}  // namespace dragonet
