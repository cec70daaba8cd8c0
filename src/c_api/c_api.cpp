#include "backends/registry.h"
#include "c_api/support.h"
#include "format/file_copy.h"
#include "runtime/custom_kernels.h"
#include "runtime/session.h"
#include "runtime/signature.h"

using namespace dragonet;
using namespace dragonet::c_api;

struct dragonet_session {  // NOLINT(readability-identifier-naming): the C API's name.
  std::unique_ptr<Session> session;
  TurnMutex mutex;  // Guards the fields below.
  std::vector<Input> inputs;
  std::vector<Profile::Event> events;

  std::unique_lock<TurnMutex> take_turn() {
    std::unique_lock turn(mutex);
    if (mutex.was_abandoned()) abandon(inputs, events);
    return turn;
  }
};

struct dragonet_buffer {  // NOLINT(readability-identifier-naming): the C API's name.
  Buffer memory;
};

namespace {

constexpr size_t kFirstRunOptionsSize = offsetof(dragonet_run_options, priority);

Result<RunOptions> to_run_options(const dragonet_run_options& options) {
  RunOptions own;
  DGN_TRY(read_choice(options.performance, "performance", own.performance));
  DGN_TRY(read_choice(options.priority, "priority", own.priority));
  DGN_TRY(read_choice(options.log_level, "log level", own.log_level));
  DGN_TRY(read_choice(options.profiling, "profiling", own.profiling));
  return own;
}

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

Status read_settings(const dragonet_load_options& options, BackendSettings& settings) {
  settings.threads = options.threads != 0 ? options.threads : available_cores();
  settings.qnn_path = text_or_empty(options.qnn_path);
  settings.online_prepare = options.online_prepare != 0;
  settings.cache_dir = options.cache_dir != nullptr ? options.cache_dir : default_cache_dir();
  settings.max_memory = options.max_memory;
  if (options.max_loop_rounds != 0) settings.max_loop_rounds = options.max_loop_rounds;
  DGN_TRY(read_choice(options.self_test, "self-test", settings.self_test));
  DGN_LET(const dragonet_run_options for_runs, with_defaults(options.run_options, kFirstRunOptionsSize));
  DGN_LET(settings.options, to_run_options(for_runs));
  for (size_t i = 0; i < options.kernel_library_count; ++i) {
    DGN_REQUIRE(options.kernel_libraries != nullptr && options.kernel_libraries[i] != nullptr,
                "a kernel library is null");
    settings.kernel_libraries.emplace_back(options.kernel_libraries[i]);
  }
  for (size_t i = 0; i < options.op_package_count; ++i) {
    DGN_TRY(expect_struct(options.op_packages, "an op package"));
    const dragonet_op_package& package = item(options.op_packages, i);
    settings.op_packages.push_back(
        {text_or_empty(package.path), text_or_empty(package.provider), text_or_empty(package.processor)});
  }
  return {};
}

Status open(const Bytes& bytes, const dragonet_load_options* given, dragonet_program** program) {
  DGN_LET(const dragonet_load_options options, with_defaults(given, offsetof(dragonet_load_options, run_options)));
  for (const char* choice : {options.target, options.backend})
    DGN_REQUIRE(choice == nullptr || *choice != '\0',
                "the target or backend is empty; pass NULL to let Dragonet choose");
  LoadOptions own{.target = text_or_empty(options.target), .backend = text_or_empty(options.backend)};
  DGN_TRY(read_settings(options, own.settings));
  DGN_LET(ProgramFile file, read_program(bytes, options.skip_weight_checksum == 0));
  DGN_LET(auto loaded, Program::load(std::make_shared<ProgramFile>(std::move(file)), built_in_backends(), own));
  *program = new dragonet_program{std::move(loaded), own.settings.threads};
  return {};
}

Status load(const char* name, const Result<Bytes>& bytes, const dragonet_load_options* options,
            dragonet_program** program) {
  *program = nullptr;
  const Status status = bytes.ok() ? open(*bytes, options, program) : bytes.error();
  return status.ok() ? status : status.error().within(cat("cannot load ", name));
}

Status describe_port(const dragonet_program* program, int32_t method, std::vector<schema::Port> schema::Method::* side,
                     int32_t index, dragonet_tensor* tensor, bool as_example = false) {
  DGN_REQUIRE(program != nullptr, "program is null");
  DGN_TRY(expect_struct(tensor, "tensor"));
  DGN_LET(const schema::Method* const found, method_at(*program->program, method));
  DGN_REQUIRE(index >= 0 && index < std::ssize(found->*side), found->name, " has no input or output number", index);
  const schema::Port& port = (found->*side)[index];
  *tensor = {.struct_size = tensor->struct_size, .name = port.name.c_str()};
  describe_for_c(port.type, *tensor);
  tensor->bytes = as_example || port.extents.empty() ? port.type.bytes() : 0;
  if (as_example) return {};
  for (const schema::Extent& extent : port.extents) tensor->shape[extent.axis] = -1;
  return {};
}

Result<Input> to_input(const dragonet_tensor& tensor, const std::string& name) {
  DGN_TRY(expect_struct(&tensor, "an input"));
  DGN_REQUIRE(
      tensor.dtype >= 0 && tensor.dtype < std::ssize(kDTypeNames) && tensor.rank >= 0 && tensor.rank <= kMaxRank,
      "the dtype or rank of the input '", name, "' is out of range");
  Input input{{{static_cast<DType>(tensor.dtype)}, static_cast<std::byte*>(tensor.data)}};
  std::copy_n(tensor.shape, tensor.rank, std::back_inserter(input.view.type.shape));
  DGN_TRY(input.view.type.validate());
  if (tensor.strides != nullptr) std::copy_n(tensor.strides, tensor.rank, std::back_inserter(input.strides.emplace()));
  DGN_REQUIRE(input.strides || std::cmp_greater_equal(tensor.bytes, input.view.type.bytes()), "the input '", name,
              "' has ", tensor.bytes, " bytes, but ", input.view.type, " takes ", input.view.type.bytes());
  return input;
}

struct CallersOutputs final : Outputs {
  CallersOutputs(const schema::Method& of, dragonet_tensor* given, const dragonet_run_options& chosen)
      : method(of), tensors(given), options(chosen) {}

  Result<std::byte*> place(size_t index, const TensorType& type) override {
    dragonet_tensor& tensor = item(tensors, index);
    describe_for_c(type, tensor);
    if (tensor.data == nullptr && options.allocate != nullptr) {
      tensor.bytes = type.bytes();
      tensor.data = options.allocate(options.allocate_state, index, &tensor);
    }
    const std::string& name = method.outputs[index].name;
    DGN_REQUIRE(std::cmp_greater_equal(tensor.data != nullptr ? tensor.bytes : 0, type.bytes()), "the output '", name,
                "' is ", type, " and needs ", type.bytes(), " bytes of data");
    DGN_REQUIRE(reinterpret_cast<uintptr_t>(tensor.data) % size_of(type.dtype) == 0 && tensor.strides == nullptr,
                "the output '", name, "' must be dense, and aligned to the size of its elements");
    return static_cast<std::byte*>(tensor.data);
  }

  const schema::Method& method;
  dragonet_tensor* tensors;
  const dragonet_run_options& options;
};

}  // namespace

const char* dragonet_version() { return DRAGONET_VERSION; }
const char* dragonet_last_error() { return last_error.c_str(); }

dragonet_status dragonet_program_load(const char* path, const dragonet_load_options* options,
                                      dragonet_program** program) {
  return report([&]() -> Status {
    DGN_REQUIRE(path != nullptr && program != nullptr, "path or program is null");
    return load(path, copy_on_demand(std::string(path)), options, program);
  });
}

dragonet_status dragonet_program_load_memory(const void* data, size_t bytes, const dragonet_load_options* options,
                                             dragonet_program** program) {
  return report([&]() -> Status {
    DGN_REQUIRE(data != nullptr && program != nullptr, "data or program is null");
    return load("the program", Bytes(data, static_cast<int64_t>(bytes), nullptr), options, program);
  });
}

dragonet_status dragonet_program_load_fd(int fd, int64_t offset, int64_t bytes, const dragonet_load_options* options,
                                         dragonet_program** program) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr, "program is null");
    return load("the program", copy_on_demand(fd, offset, bytes), options, program);
  });
}

void dragonet_program_free(dragonet_program* program) { delete program; }

dragonet_status dragonet_program_get_info(const dragonet_program* program, dragonet_program_info* info) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr, "program is null");
    DGN_TRY(expect_struct(info, "info"));
    const Program& own = program->program->current();
    *info = {info->struct_size, own.variant().target.c_str(), own.emulated() ? 1 : 0,
             static_cast<int32_t>(own.methods().size())};
    return {};
  });
}

int32_t dragonet_program_get_skipped(const dragonet_program* program, int32_t index, const char** target,
                                     const char** reason) {
  if (program == nullptr) return 0;
  const std::vector<Program::Skipped>& all = program->program->current().skipped();
  if (index < 0 || index >= std::ssize(all)) return 0;
  const Program::Skipped& skipped = all[index];
  if (target != nullptr) *target = skipped.target.c_str();
  if (reason != nullptr) *reason = skipped.reason.c_str();
  return 1;
}

dragonet_status dragonet_program_get_placement(const dragonet_program* program, dragonet_placement* records,
                                               size_t capacity, size_t* count) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr && count != nullptr, "program or count is null");
    if (capacity > 0) DGN_TRY(expect_struct(records, "the first record"));
    *count = 0;
    for (const schema::Plan& plan : program->program->current().variant().plans) {
      const std::string& method = program->program->file().program.methods[plan.method].name;
      for (const schema::Placement& own : plan.placement) {
        if (const size_t index = (*count)++; index < capacity) {
          item(records, index) = {records->struct_size, own.op.c_str(),     own.backend.c_str(),   own.module.c_str(),
                                  own.source.c_str(),   own.reason.c_str(), own.precision.c_str(), method.c_str()};
        }
      }
    }
    return {};
  });
}

dragonet_status dragonet_program_find_method(const dragonet_program* program, const char* name, int32_t* method) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr && name != nullptr && method != nullptr, "program, name or method is null");
    DGN_LET(*method, program->program->find_method(name));
    return {};
  });
}

dragonet_status dragonet_program_get_method(const dragonet_program* program, int32_t method,
                                            dragonet_method_info* info) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr, "program is null");
    DGN_TRY(expect_struct(info, "info"));
    DGN_LET(const schema::Method* const found, method_at(*program->program, method));
    *info = {info->struct_size, found->name.c_str(), static_cast<int32_t>(found->inputs.size()),
             static_cast<int32_t>(found->outputs.size())};
    return {};
  });
}

dragonet_status dragonet_program_get_input(const dragonet_program* program, int32_t method, int32_t index,
                                           dragonet_tensor* tensor) {
  return report([&] { return describe_port(program, method, &schema::Method::inputs, index, tensor); });
}

dragonet_status dragonet_program_get_output(const dragonet_program* program, int32_t method, int32_t index,
                                            dragonet_tensor* tensor) {
  return report([&] { return describe_port(program, method, &schema::Method::outputs, index, tensor); });
}

dragonet_status dragonet_program_get_example(const dragonet_program* program, int32_t method, int32_t index,
                                             dragonet_tensor* tensor) {
  return report([&] { return describe_port(program, method, &schema::Method::inputs, index, tensor, true); });
}

dragonet_status dragonet_session_create(const dragonet_program* program, dragonet_session** session) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr && session != nullptr, "program or session is null");
    *session = nullptr;
    DGN_LET(auto created, Session::create(program->program));
    *session = new dragonet_session{std::move(created)};
    return {};
  });
}

void dragonet_session_free(dragonet_session* session) { delete session; }

dragonet_status dragonet_session_reset(dragonet_session* session) {
  return report([&]() -> Status {
    DGN_REQUIRE(session != nullptr, "session is null");
    session->session->reset();
    return {};
  });
}

dragonet_status dragonet_session_run(dragonet_session* session, int32_t method, const dragonet_tensor* inputs,
                                     size_t input_count, dragonet_tensor* outputs, size_t output_count,
                                     const dragonet_run_options* options) {
  return report([&]() -> Status {
    DGN_REQUIRE(session != nullptr && (inputs != nullptr || input_count == 0), "session or inputs is null");
    DGN_LET(const schema::Method* const found, method_at(session->session->program(), method));
    DGN_LET(const dragonet_run_options chosen, with_defaults(options, kFirstRunOptionsSize));
    DGN_LET(const RunOptions own_options, to_run_options(chosen));
    DGN_TRY(check_count("input", *found, found->inputs, input_count));
    DGN_TRY(check_count("output", *found, found->outputs, output_count));
    for (size_t i = 0; i < output_count; ++i) DGN_TRY(expect_struct(i == 0 ? outputs : &item(outputs, i), "an output"));
    const auto turn = session->take_turn();
    session->inputs.clear();
    for (size_t i = 0; i < input_count; ++i) {
      DGN_LET(session->inputs.emplace_back(), to_input(item(inputs, i), found->inputs[i].name));
    }
    CallersOutputs places(*found, outputs, chosen);
    return session->session->run(method, session->inputs, places, own_options);
  });
}

dragonet_status dragonet_session_get_profile(dragonet_session* session, dragonet_profile_event* events, size_t capacity,
                                             size_t* count) {
  return report([&]() -> Status {
    DGN_REQUIRE(session != nullptr && count != nullptr, "session or count is null");
    if (capacity > 0) DGN_TRY(expect_struct(events, "the first event"));
    const auto turn = session->take_turn();
    session->events = session->session->profile();
    *count = session->events.size();
    for (size_t i = 0; i < std::min(capacity, *count); ++i) {
      const Profile::Event& own = session->events[i];
      item(events, i) = {events->struct_size, own.op.c_str(), own.module.c_str(),
                         own.backend.c_str(), own.start,      own.seconds};
    }
    return {};
  });
}

dragonet_status dragonet_buffer_create(const dragonet_program* program, size_t bytes, dragonet_buffer** buffer) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr && buffer != nullptr, "program or buffer is null");
    *buffer = nullptr;
    DGN_LET(const Buffer memory, program->program->allocate(static_cast<int64_t>(bytes)));
    *buffer = new dragonet_buffer{memory};
    return {};
  });
}

void* dragonet_buffer_data(const dragonet_buffer* buffer) {
  return buffer != nullptr ? buffer->memory.data() : nullptr;
}
void dragonet_buffer_free(dragonet_buffer* buffer) { delete buffer; }

dragonet_status dragonet_register_kernel(const dragonet_kernel* kernel) {
  return report([&]() -> Status {
    DGN_TRY(expect_struct(kernel, "kernel"));
    return CustomKernel::add(*kernel);
  });
}
