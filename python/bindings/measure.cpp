#include "convert.h"
#include "measure/bench.h"
#include "measure/profiler.h"
#include "measure/reply_speed.h"
#include "signals.h"

namespace dragonet::python {
namespace {

// The call only views the arrays, so they must outlive it.
measure::Call call_with(int method, const std::vector<Array>& arrays) {
  return {.method = method, .inputs = inputs_from(arrays)};
}

int64_t depth_from(nb::handle depth) { return depth.is_none() ? INT64_MAX : record_from<int64_t>(depth); }

// With no arrays, the inputs are made up.
nb::object run_bench(measure::Bench& bench, const std::vector<Array>& arrays) {
  const measure::Call call = call_with(arrays.empty() ? 0 : unwrap(bench.method_for_inputs()), arrays);
  SignalCheck signals(&bench);
  return to_python(signals.run([&] { return bench.run(arrays.empty() ? nullptr : &call, &signals); }));
}

// With no arrays, the inputs are made up.
nb::object profile_method(const Loaded& loaded, int method, const std::vector<Array>& arrays, int64_t runs,
                          nb::handle given_depth) {
  const measure::Call call =
      arrays.empty() ? unwrap(measure::Call::made_up(*loaded.program, method)) : call_with(method, arrays);
  const int64_t depth = depth_from(given_depth);
  SignalCheck signals(&call);
  return to_python(signals.run([&] { return measure::profile_call(loaded.program, call, runs, depth, &signals); }));
}

nb::object summarize_runs(nb::handle runs, nb::handle depth) {
  return to_python(measure::summarize_profile(record_from<measure::ProfiledRuns>(runs), depth_from(depth)));
}

nb::object time_one_reply(const Loaded& loaded, llm::LanguageModel& model, int64_t prompt_tokens, int64_t new_tokens) {
  SignalCheck signals(&model);
  return to_python(to_tree(
      signals.run([&] { return measure::time_reply(*loaded.program, model, prompt_tokens, new_tokens, &signals); })));
}

}  // namespace

void bind_measure(nb::module_& module) {
  using measure::Bench;
  nb::class_<Bench>(module, "Bench")
      .def_static(
          "start",
          [](nb::handle options) { return std::make_shared<Bench>(record_from<measure::BenchOptions>(options)); })
      .def("open", [](Bench& self,
                      const Loaded& loaded) { without_gil([&] { return self.open(loaded.program, loaded.threads); }); })
      .def("method_for_inputs", [](const Bench& self) { return unwrap(self.method_for_inputs()); })
      .def("run", run_bench);
  module.def("method_to_profile",
             [](const Loaded& loaded) { return unwrap(measure::method_to_profile(*loaded.program)); });
  module.def("profile", profile_method, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("summarize_profile", summarize_runs, nb::arg(), nb::arg().none());
  module.def("time_reply", time_one_reply);
}

}  // namespace dragonet::python
