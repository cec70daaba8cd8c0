#include <set>

#include "backends/cpu/run/schema.h"
#include "backends/qnn/api/socs.h"
#include "backends/registry.h"
#include "base/file.h"
#include "base/log.h"
#include "convert.h"
#include "format/file_copy.h"
#include "signals.h"

namespace dragonet::python {
namespace {

using File = std::shared_ptr<ProgramFile>;

File open_file(nb::handle path, bool verify) {
  const auto name = record_from<std::string>(path);
  const Bytes bytes = unwrap(copy_on_demand(name));
  return std::make_shared<ProgramFile>(without_gil([&] { return read_program(bytes, verify); }));
}

// Returns the file's description without the tokenizer, backend data and slots, which are large and for C++ alone.
nb::object describe(const ProgramFile& file) {
  schema::Program program = file.program;
  for (Tree* data : {&program.language_model, &program.task}) {
    const auto* whole = data->as<Tree::Map>();
    if (whole == nullptr) continue;
    Tree::Map brief;
    std::ranges::copy_if(*whole, std::back_inserter(brief),
                         [](const Tree::Entry& entry) { return entry.key != "tokenizer"; });
    *data = brief;
  }
  for (schema::Variant& variant : program.variants) {
    for (schema::BackendData& backend : variant.backends) backend.data = {};
    for (schema::Plan& plan : variant.plans) plan.slots = {};
  }
  return to_python(to_tree(program));
}

// Returns the names of the CPU backend's steps, which a build with DRAGONET_OPERATORS must include.
nb::object cpu_operators(const ProgramFile& file) {
  std::set<std::string> names;
  for (const schema::Variant& variant : file.program.variants) {
    const auto backend = std::ranges::find(variant.backends, "cpu", &schema::BackendData::name);
    if (backend == variant.backends.end()) continue;
    const cpu::BackendData data = unwrap(parse<cpu::BackendData>(backend->data));
    for (const cpu::PartitionData& partition : data.partitions) {
      for (const cpu::StepData& step : partition.steps) {
        names.insert(step.op);
        const Tree* inner = step.op == "sized" ? step.attributes.find("op") : nullptr;
        if (inner != nullptr) names.insert(unwrap(parse<std::string>(*inner)));
      }
    }
  }
  return to_python(Tree::List(names.begin(), names.end()));
}

// Returns a SoC's Hexagon version, its megabytes of VTCM and whether it has fp16, or None for an unknown SoC.
nb::object npu_of(nb::handle name) {
  const qnn::Soc* soc = qnn::find_soc(record_from<std::string>(name));
  return soc != nullptr ? nb::object(nb::make_tuple(soc->architecture, soc->vtcm_megabytes, soc->has_fp16))
                        : nb::none();
}

// Returns the targets in the order that loading tries them, and whether each needs emulation.
nb::list preference(const ProgramFile& file) {
  nb::list targets;
  for (const schema::Variant* variant : by_preference(file.program, built_in_backends())) {
    targets.append(nb::make_tuple(to_python(variant->target), needs_emulation(*variant, built_in_backends())));
  }
  return targets;
}

Loaded load(const File& file, nb::handle target, nb::handle backend, nb::handle settings) {
  const LoadOptions options{record_from<std::string>(target), record_from<BackendSettings>(settings),
                            record_from<std::string>(backend)};
  return {without_gil([&] { return Program::load(file, built_in_backends(), options); }), options.settings.threads};
}

nb::list run(Session& session, int method, const std::vector<Array>& arrays, nb::handle given) {
  Result<RunOptions> options = parse<RunOptions>(tree_from(given));
  if (!options.ok()) throw Failure(options.error().within("options").message());
  const std::vector<Input> inputs = inputs_from(arrays);
  SignalCheck signals(&session);
  options->interruption = &signals;
  nb::list results;
  for (const Tensor& output : signals.run([&] { return session.run(method, inputs, *options); }))
    results.append(to_python(output));
  return results;
}

void save(nb::handle path, const Bytes& bytes) {
  const auto name = record_from<std::string>(path);
  without_gil([&]() -> Status {
    DGN_TRY(bytes.fetch());
    return replace_file(name, bytes.span());
  });
}

// Calls one of a session's functions without the GIL, since it may wait for another thread's run.
template <auto Function>
auto in_turn(Session& session) {
  SignalCheck::expect_idle(&session);
  const nb::gil_scoped_release released;
  return (session.*Function)();
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.attr("MAX_THREADS") = kMaxThreads;
  module.def("available_cores", available_cores);
  module.def("default_cache_dir", [] { return to_python(default_cache_dir()); });
  module.def("check_settings", [](nb::handle settings) { record_from<BackendSettings>(settings); });
  module.def("detect_soc", [] { return qnn::detect_soc(""); });
  module.def("identify_soc", [](nb::handle clues) { return qnn::identify_soc(record_from<qnn::SocClues>(clues)); });
  module.def("npu_of", npu_of);
  module.def("soc_with_id", [](uint32_t id) {
    const qnn::Soc* soc = qnn::find_soc_by_id(id);
    return std::string(soc != nullptr ? soc->name : "");
  });
  module.def("verbose", verbose);
  module.def("open_file", open_file);
  module.def("replace_file", [](nb::handle path, const nb::bytes& content) {
    save(path, {content.data(), static_cast<int64_t>(content.size()), nullptr});
  });
  nb::class_<ProgramFile>(module, "File")
      .def("describe", describe)
      .def("cpu_operators", cpu_operators)
      .def("preference", preference)
      .def("size", [](const ProgramFile& file) { return file.bytes.size(); })
      .def("load", load)
      .def("save", [](const ProgramFile& file, nb::handle path) { save(path, file.bytes); });
  nb::class_<Loaded>(module, "Loaded")
      .def("target", [](const Loaded& self) { return to_python(self.program->current().variant().target); })
      .def("skipped",
           [](const Loaded& self) {
             nb::dict reasons;
             for (const auto& [target, reason] : self.program->current().skipped())
               reasons[to_python(target)] = to_python(reason);
             return reasons;
           })
      .def("session",
           [](const Loaded& self) { return std::shared_ptr<Session>(unwrap(Session::create(self.program))); });
  nb::class_<Session>(module, "Session")
      .def("run", run)
      .def("profile", [](Session& session) { return to_python(to_tree(in_turn<&Session::profile>(session))); })
      .def("fallback_reason", [](Session& session) { return to_python(in_turn<&Session::fallback_reason>(session)); })
      .def("reset", in_turn<&Session::reset>);
}

}  // namespace dragonet::python
