#include "compiler/compiler.h"

#include "backends/compile/targets.h"
#include "backends/cpu/isa/isa.h"
#include "backends/qnn/compile/qnn_compiler.h"
#include "backends/qnn/compile/workarounds.h"
#include "backends/registry.h"
#include "compiler/assemble/assembler.h"
#include "compiler/assemble/precompiled.h"
#include "compiler/check/fault_finder.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/selections.h"
#include "convert.h"
#include "ops/creation.h"
#include "runtime/custom_kernels.h"

namespace dragonet::python {
namespace {

using Targets = std::vector<std::pair<std::string, std::string>>;

// Calls Python from code that runs without the GIL. An exception, including Ctrl-C's, cancels that code.
class Callbacks {
 public:
  Status call(auto action) {
    const nb::gil_scoped_acquire held;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      action();
      return {};
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
      return fail(ErrorCode::kCancelled, "cancelled");
    }
  }

  auto run(auto work) { return without_gil(work, raised_); }

 private:
  std::exception_ptr raised_;
};

Runner make_runner(nb::handle settings, nb::handle helper, Callbacks& callbacks) {
  const auto poll = [&callbacks] { return callbacks.call([] {}); };
  return {built_in_backends(), record_from<BackendSettings>(settings), {record_from<std::string>(helper), poll}};
}

nb::list add_op(Graph& graph, const Op& op, ValueIds inputs, const Origin& origin) {
  unwrap(graph.add(op, std::move(inputs), origin));
  nb::list results;
  for (const ValueId id : graph.nodes.back().outputs) {
    const TensorType& type = graph.type(id);
    results.append(
        nb::make_tuple(id, to_python(to_tree(type.dtype)), to_python(to_tree(type.shape)), graph.is_dynamic(id)));
  }
  return results;
}

nb::list add_node(Graph& graph, const std::string& name, nb::handle attributes, ValueIds inputs, nb::handle module,
                  nb::handle source) {
  return add_op(graph, unwrap(OpRegistry::instance().make(name, tree_from(attributes))), std::move(inputs),
                {record_from<std::string>(module), record_from<std::string>(source)});
}

nb::list add_precompiled(Graph& graph, const Array& code, nb::handle attributes, ValueIds inputs) {
  auto op = record_from<Precompiled>(attributes);
  op.code = tensor_from(code).bytes;
  return add_op(graph, op, std::move(inputs), {});
}

// Evaluates one operator. A random operator gives the same fixed numbers as in the compiler's trial runs.
Result<Tensors> compute(const Op& op, const Tensors& inputs) {
  // With less work than this, the reference kernel finishes before the CPU backend would be ready.
  constexpr double kLeastWorkForBackend = 1e5;
  Graph graph;
  for (const Tensor& input : inputs) graph.add_input(input.type);
  DGN_TRY(graph.add(op, graph.inputs, {}));
  graph.outputs = graph.nodes[0].outputs;
  if (const auto* random = op.as<ops::Random>()) {
    DGN_LET(const Tensor numbers, Tensor::allocate(graph.type(graph.outputs[0])));
    random->draw_fixed(numbers.view());
    return Tensors{numbers};
  }
  if (graph.work(graph.nodes[0]) < kLeastWorkForBackend) return evaluate(op, inputs);
  const Runner runner{built_in_backends(), {}, {}};
  DGN_LET(const Target cpu, make_target("cpu", "", runner));
  DGN_LET(const ProgramFile file, assemble_graph(std::move(graph), cpu, false, nullptr));
  DGN_LET(const auto session, runner.load_here(file));
  return run_on(*session, 0, inputs);
}

nb::list evaluate_operator(const std::string& name, nb::handle attributes, const std::vector<Array>& inputs) {
  const Op op = unwrap(OpRegistry::instance().make(name, tree_from(attributes)));
  nb::list results;
  for (const Tensor& result : unwrap(compute(op, tensors_from(inputs)))) results.append(to_python(result));
  return results;
}

// Runs a command of dragonet-helper. Returns the reply's description, and its constants as arrays of bytes.
nb::tuple call_helper(const std::string& command, nb::handle request, const std::vector<Array>& constants,
                      double timeout, nb::handle helper) {
  Callbacks callbacks;
  const Runner runner = make_runner(nb::dict(), helper, callbacks);
  Container message{tree_from(request)};
  for (const Tensor& tensor : tensors_from(constants)) message.constants.push_back(tensor.bytes);
  const Container reply = callbacks.run([&] { return runner.helper.call(command, message, timeout); });
  nb::list arrays;
  for (const Bytes& bytes : reply.constants) arrays.append(to_python(Tensor{{DType::kUInt8, {bytes.size()}}, bytes}));
  return nb::make_tuple(to_python(reply.description), arrays);
}

void add_method(Model& model, Graph& graph, ValueIds outputs, nb::handle facts, const std::vector<Array>& example,
                const std::vector<Array>& expected, const std::vector<Array>& expected_states) {
  Method& method = model.methods.emplace_back(record_from<Method>(facts));
  method.graph = std::move(graph);
  method.graph.outputs = std::move(outputs);
  method.example = tensors_from(example);
  method.expected = tensors_from(expected);
  method.expected_states = tensors_from(expected_states);
}

// The compiler reads and frees the weight without holding the GIL, so both callbacks acquire it.
std::shared_ptr<StoredWeight> store_weight(nb::handle shape, const nb::callable& read) {
  const std::shared_ptr<nb::callable> reader(new nb::callable(read), [](const nb::callable* own) {
    const nb::gil_scoped_acquire held;
    delete own;
  });
  return std::make_shared<StoredWeight>(record_from<Shape>(shape), [reader] {
    const nb::gil_scoped_acquire held;
    return tensor_from(nb::cast<Array>((*reader)()));
  });
}

// `inputs` is a sequence of lists of arrays.
Calibration read_through(nb::handle inputs, int64_t held_out, Callbacks& callbacks) {
  return {
      static_cast<int64_t>(nb::len(inputs)),
      [inputs, &callbacks](int64_t index) -> Result<Tensors> {
        Tensors tensors;
        DGN_TRY(callbacks.call([&] { tensors = tensors_from(nb::cast<std::vector<Array>>(inputs[nb::int_(index)])); }));
        return tensors;
      },
      held_out};
}

// Returns the compiled file, and the file to run on this machine. They differ if the emulator needs a stand-in.
std::pair<std::shared_ptr<ProgramFile>, std::shared_ptr<ProgramFile>> compile_model(
    Model& model, const Targets& names, nb::handle given, nb::handle settings, nb::handle helper,
    const nb::callable& progress, const std::vector<std::pair<int32_t, nb::handle>>& calibration, int64_t held_out) {
  Callbacks callbacks;
  const Runner runner = make_runner(settings, helper, callbacks);
  const auto options = record_from<TargetOptions>(given);
  std::vector<Target> targets;
  for (const auto& [name, precision] : names) targets.push_back(unwrap(make_target(name, precision, runner, options)));
  const Progress report = [&](const std::string& stage, double done) {
    return callbacks.call([&] { progress(stage, done); });
  };
  for (const auto& [signature, inputs] : calibration)
    model.calibration[signature] = read_through(inputs, held_out, callbacks);
  const Compiled compiled =
      callbacks.run([&] { return compile(std::move(model), targets, options.general, runner, report); });
  const auto file = std::make_shared<ProgramFile>(unwrap(read_program(compiled.file, false)));
  return {file, compiled.stand_in ? std::make_shared<ProgramFile>(*compiled.stand_in) : file};
}

// The table of workarounds, and the switch with which tests turn one off.
void bind_workarounds(nb::module_& module) {
  module.def("workarounds", [] {
    nb::list rows;
    for (const qnn::Workaround& row : qnn::kWorkarounds) {
      rows.append(to_python(Tree::Map{{"name", std::string(row.name)},
                                      {"fault", std::string(row.fault)},
                                      {"instead", std::string(row.instead)},
                                      {"seen_on", std::string(row.seen_on)}}));
    }
    return rows;
  });
  module.def("works_around",
             [](const std::string& name) { return qnn::works_around(unwrap(qnn::WorkaroundId::find(name))); });
  module.def("disable_workaround",
             [](const std::string& name) { qnn::disable_workaround(unwrap(qnn::WorkaroundId::find(name))); });
  module.def("take_applied_workarounds", [] {
    const std::vector<std::string_view> names = qnn::take_applied_workarounds();
    return std::vector<std::string>(names.begin(), names.end());
  });
}

}  // namespace

void bind_compiler(nb::module_& module) {
  bind_workarounds(module);
  nb::class_<StoredWeight>(module, "StoredWeight").def_static("create", store_weight);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init())
      .def("add_stored",
           [](Graph& graph, const StoredWeight& weight) {
             return graph.add_value({.type = weight.type(), .stored = weight.shared_from_this()});
           })
      .def("add_input", [](Graph& graph, nb::handle type,
                           bool dynamic) { return graph.add_input(record_from<TensorType>(type), dynamic); })
      .def("add_constant", [](Graph& graph, const Array& array) { return graph.add_constant(tensor_from(array)); })
      .def("add_node", add_node)
      .def("add_precompiled", add_precompiled)
      .def("note_decision",
           [](Graph& graph, ValueId id, const std::vector<Array>& operands, const Array& result) {
             note_pytorchs_decision(graph, id, {tensors_from(operands), tensor_from(result)});
           })
      .def("set_dynamic", [](Graph& graph, ValueId id, bool dynamic) { graph.values.at(id).dynamic = dynamic; });
  nb::class_<Model>(module, "Model")
      .def(nb::init())
      .def("add_method", add_method)
      .def("add_state", [](Model& model, const std::string& name,
                           const Array& initial) { model.states.push_back({name, tensor_from(initial)}); })
      .def("add_given_scales",
           [](Model& model, nb::handle scales) { model.given_scales.push_back(record_from<GivenScales>(scales)); })
      .def("describe",
           [](Model& model, nb::handle signatures, nb::handle metadata) {
             model.signatures = record_from<std::vector<schema::Method>>(signatures);
             model.metadata = tree_from(metadata);
           })
      .def(
          "add_reference",
          [](Model& model, const std::vector<Array>& inputs, const std::vector<Array>& expected, bool continues) {
            model.methods.back().recipe.references.push_back({tensors_from(inputs), tensors_from(expected), continues});
          })
      .def("add_following",
           [](Model& model, const std::vector<Array>& inputs) {
             model.methods.back().recipe.following.push_back(tensors_from(inputs));
           })
      .def("set_example_state",
           [](Model& model, int state, const Array& value) {
             model.methods.back().recipe.example_states[state] = tensor_from(value);
           })
      .def("set_task", [](Model& model, nb::handle data) { model.task = tree_from(data); })
      .def("set_language_model", [](Model& model, nb::handle data) { model.language_model = tree_from(data); })
      .def("compile", compile_model);

  module.def("operator_names", [] {
    const auto names = OpRegistry::instance().names();
    return std::vector<std::string>(names.begin(), names.end());
  });
  module.attr("ACCELERATOR_DECIBELS") = kAcceleratorDecibels;
  module.def("agreement", [](const Array& expected, const Array& actual, bool is_mask) {
    const Agreement found = compare(tensor_from(expected).view(), tensor_from(actual).view(), is_mask);
    return std::pair(found.decibels, found.largest_error);
  });
  module.def("target_names", target_names);
  module.def("has_decoder_features", [](const std::string& target) { return has_decoder_features(target); });
  module.def("resolve_target", [](nb::handle name, nb::handle precision) {
    const Target target = unwrap(make_target(record_from<std::string>(name), record_from<std::string>(precision), {}));
    return std::pair(target.name, std::string(target.precision.name()));
  });
  module.def("resolve_precision", [](nb::handle name) {
    return std::string(unwrap(Precision::parse(record_from<std::string>(name))).name());
  });
  module.def("probe_qnn", [](nb::handle settings, nb::handle helper) {
    Callbacks callbacks;
    const Runner runner = make_runner(settings, helper, callbacks);
    return to_python(callbacks.run([&] { return qnn::probe_library(runner); }));
  });
  module.def("write_dlcs",
             [](const ProgramFile& file, size_t variant, nb::handle folder, nb::handle settings, nb::handle helper) {
               Callbacks callbacks;
               const Runner runner = make_runner(settings, helper, callbacks);
               const auto path = record_from<std::string>(folder);
               return callbacks.run(
                   [&] { return qnn::write_dlcs(file.program.variants.at(variant), file.constants, path, runner); });
             });
  module.def("call_helper", call_helper);
  module.def("evaluate", evaluate_operator);
  module.def("find_kernel", [](const std::string& name, nb::handle libraries) {
    unwrap(CustomKernel::find(name, record_from<std::vector<std::string>>(libraries)));
  });
  module.def("cpu_isa", [] { return std::string(cpu::supported_isas().front()->name); });
}

}  // namespace dragonet::python
