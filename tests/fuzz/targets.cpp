#include "targets.h"

#include <sys/mman.h>

#include "array_files.h"
#include "backends/cpu/run/step.h"
#include "backends/registry.h"
#include "base/file.h"
#include "base/json.h"
#include "embedding/embedder.h"
#include "fake_qnn.h"
#include "format/tree_codec.h"
#include "generate/language_model.h"
#include "image_targets.h"
#include "input_list.h"
#include "mutation.h"
#include "ops/conv.h"
#include "speech_targets.h"

namespace dragonet::test {
namespace {

// Small enough that the slowest valid input takes seconds under the sanitizers.
constexpr int64_t kMemory = 2 << 20;
constexpr double kMultiplyAdds = 3e6;

// Tensors with no slack after them, so that the sanitizer sees an access just beyond one.
class ExactMemory {
 public:
  explicit ExactMemory(int64_t seed) : random_(seed), is_wild_(seed % 2 != 0) {}

  Result<std::byte*> allocate(int64_t bytes) {
    DGN_TRY(expect_at_most(kMemory, total_ += bytes, "bytes"));
    void* memory = nullptr;
    DGN_REQUIRE(posix_memalign(&memory, kAlignment, bytes) == 0, "out of memory");
    return static_cast<std::byte*>(blocks_.emplace_back(memory, std::free).get());
  }

  // Returns a tensor of small numbers that are valid indices and sizes. An odd seed adds a few extreme values.
  Result<TensorView> filled(const TensorType& type) {
    DGN_TRY(type.validate());
    DGN_LET(std::byte* const data, allocate(type.bytes()));
    const TensorView view{type, data};
    for (int64_t i = 0, count = type.elements(); i < count; ++i) {
      if (!is_wild_ || !random_.one_in(2 + count / 3)) {
        view.set(i, static_cast<double>(random_.between(0, 7)) / 4);
      } else if (is_float(type.dtype)) {
        view.set(i, random_.pick<double>({NAN, kInfinity, -kInfinity, 3e38, -3e38, -1, 1e10, 1e-40}));
      } else {
        view.set_integer(i, random_.pick<int64_t>({-1, -3, 5, 64, -128, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN}));
      }
    }
    return view;
  }

 private:
  Random random_;
  bool is_wild_;
  int64_t total_ = 0;
  std::vector<std::shared_ptr<void>> blocks_;
};

// Each round has its shapes: the example's, the smallest allowed, larger ones, far larger ones, and the example's
// again.
Status run_method(Session& session, int method, const std::vector<TensorType>& listed, int64_t round) {
  ExactMemory memory(round == 2 ? 1 : 0);
  std::vector<Input> inputs;
  for (const schema::Port& port : session.program().methods()[method].inputs) {
    TensorType type = listed.empty() ? port.type : listed[inputs.size()];
    for (const schema::Extent& extent : port.extents) {
      if (!listed.empty()) continue;
      int64_t& size = type.shape[extent.axis];
      const int64_t step = std::min<int64_t>(extent.scale, 64);
      size = std::array{size, extent.least, size + 13 * step, size + 4096 * step, size}[round];
    }
    DGN_LET(inputs.emplace_back().view, memory.filled(type));
  }
  DGN_TRY(session.run(method, inputs, {.profiling = round == 1 ? Profiling::kBasic : Profiling::kOff}));
  return {};
}

Status reply(const std::shared_ptr<const Program>& program) {
  DGN_LET(const auto model, llm::LanguageModel::create(program));
  DGN_LET(const llm::Tokens prompt, model->text_prompt("the dragon"));
  DGN_LET(const llm::Settings settings,
          model->settings(must(
              parse_json(R"({"repetition_penalty": 1.1, "top_k": 5, "top_p": 0.9, "seed": 0, "max_new_tokens": 2})"))));
  DGN_TRY(model->start(prompt, settings));
  for (int i = 0; i < 3; ++i) DGN_TRY(model->next());
  if (!program->find_method("vision").ok()) return {};
  const std::array<uint8_t, 15> pixels{9, 200, 31};
  const image::Frame photo{image::PixelFormat::kGrey, {5, 3}, {{{pixels.data(), std::ssize(pixels)}}}};
  const Tree messages = must(parse_json(R"([{"role": "user", "content": [{"type": "image"}]}])"));
  DGN_TRY(model->start_chat({messages}, settings, {&photo, 1}));
  for (int i = 0; i < 3; ++i) DGN_TRY(model->next());
  return {};
}

Status embed(const std::shared_ptr<const Program>& program) {
  DGN_LET(const auto embedder, embedding::Embedder::create(program));
  const std::array<std::string_view, 3> texts = {"", "the dragon", "The dragon's caf\u00e9 is open in 2048 \U0001f409"};
  DGN_TRY(expect_at_most(kMemory, embedder->width(), "numbers"));
  std::vector<float> vectors(texts.size() * embedder->width());
  return embedder->embed(texts, {}, vectors);
}

Status run_variant(const std::shared_ptr<ProgramFile>& file, const std::string& target) {
  fake_qnn()->phone = {.build_id = "v2.51.0.1"};
  const BackendSettings settings{.qnn_path = FAKE_PHONE,
                                 .max_memory = kMemory,
                                 .max_loop_rounds = 50,
                                 .self_test = SelfTest::kNever,
                                 .system_root = FAKE_PHONE};
  DGN_LET(const auto program, Program::load(file, built_in_backends(), {target, settings}));
  // The fake fails any probe, so these run apart from loading, and only a crash counts.
  for (size_t plan = 0; plan < program->variant().plans.size(); ++plan) {
    if (program->variant().plans[plan].probe.steps == 0) continue;
    DGN_LET(const auto session, Session::create(program));
    std::ignore = session->run_probe(plan);
  }
  if (file->program.language_model.as<Tree::Map>() != nullptr) return reply(program);
  if (file->program.task.find("poolings") != nullptr) return embed(program);
  if (file->program.task.find("mel") != nullptr) return transcribe_bursts(program);
  DGN_LET(const auto session, Session::create(program));
  bool ran = false;
  for (const schema::Plan& plan : program->variant().plans) {
    if (plan.method >= std::ssize(program->methods())) continue;
    const bool varies = std::ranges::any_of(plan.slots, &Slot::dynamic);
    for (int64_t round = 0; round < 5; round += varies ? 1 : 2)
      ran |= run_method(*session, plan.method, plan.only_for, round).ok();
  }
  DGN_REQUIRE(ran, "no call ran");
  return {};
}

Status run_program(std::string_view input) {
  const std::string sealed = resealed(input);
  DGN_LET(ProgramFile read, read_program(bytes_over(sealed)));
  const auto file = std::make_shared<ProgramFile>(std::move(read));
  for (const schema::Variant& variant : file->program.variants) DGN_TRY(run_variant(file, variant.target));
  return {};
}

template <class Case>
Result<Case> read_case(std::string_view input) {
  DGN_LET(const Tree tree, decode(bytes_over(input).span()));
  return parse<Case>(tree);
}

Status run_operator(std::string_view input) {
  DGN_LET(OperatorCase given, read_case<OperatorCase>(input));
  for (const TensorType& type : given.inputs) DGN_TRY(type.validate());
  DGN_LET(const Op op, OpRegistry::instance().make(given.op, given.attributes));
  DGN_LET(const Types results, op.infer(given.inputs));
  DGN_REQUIRE(op.work(given.inputs, results) <= kMultiplyAdds, "it would take long");
  cpu::StepData step{given.op};
  if (const auto layout = cpu::WeightLayout::of(op, given.inputs);
      layout.packing != cpu::Packing::kNone && given.packing != cpu::Packing::kNone) {
    step.packing = given.packing;
    step.weight_shape = given.inputs[ops::kWeight].shape;
    given.inputs[ops::kWeight] = step.packing == cpu::Packing::kHalfPanels ? layout.half_type() : layout.packed_type();
  }
  ExactMemory memory(given.values);
  std::vector<Slot> slots;
  std::vector<Bytes> constants;
  std::vector<TensorView> inputs;
  std::vector<TensorView> outputs;
  for (const TensorType& type : given.inputs) {
    DGN_LET(inputs.emplace_back(), memory.filled(type));
    step.inputs.push_back(static_cast<SlotId>(slots.size()));
    slots.push_back({type, Home::kConstant, std::ssize(constants)});
    constants.emplace_back(inputs.back().data, type.bytes(), nullptr);
  }
  for (const TensorType& type : results) {
    DGN_LET(outputs.emplace_back(TensorView{type}).data, memory.allocate(type.bytes()));
  }
  const cpu::Environment environment{constants, {.threads = given.threads > 1 ? 3 : 1}, MemoryBudget(kMemory)};
  cpu::WeightCache cache;
  DGN_LET(const auto prepared, cpu::PreparedStep::make(op, step, given.inputs, slots, environment, cache));
  DGN_LET(std::byte* const scratch, memory.allocate(prepared.scratch_bytes()));
  return prepared.run({inputs, outputs, scratch}, nullptr);
}

Status run_tokenizer(std::string_view input) {
  DGN_LET(TokenizerCase given, read_case<TokenizerCase>(input));
  DGN_LET(const auto tokenizer, llm::Tokenizer::create(std::move(given.tokenizer)));
  DGN_LET(const llm::Tokens tokens, tokenizer->encode(given.text));
  const std::string text = must(tokenizer->decode(tokens));
  must(llm::from_utf8(text));
  llm::Prompt prompt;
  prompt.add(must(llm::from_utf8(given.text)), true);
  DGN_TRY(tokenizer->encode(prompt));
  return {};
}

Status run_template(std::string_view input) {
  DGN_LET(const TemplateCase given, read_case<TemplateCase>(input));
  DGN_LET(const auto own, llm::ChatTemplate::create({to_json(given.code), given.variables, given.characters}));
  const std::tm now{.tm_mday = 1};
  DGN_LET(const llm::Prompt prompt, own.render(given.chat, &now, {.steps = 200'000, .bytes = kMemory}));
  must(llm::from_utf8(llm::to_utf8(prompt.text)));
  return {};
}

Status run_input_list(std::string_view input) {
  schema::Method method{"forward"};
  bool taken = false;
  for (const char* name : {"x", "mask", ""}) {
    taken |= runner::parse_input_list(input, method).ok();
    method.inputs.push_back({name});
  }
  DGN_REQUIRE(taken, "no method takes it");
  return {};
}

Status run_array(std::string_view input) {
  const Descriptor file(memfd_create("array", MFD_CLOEXEC));
  must(write_all(file.get(), bytes_over(input).span()));
  const std::string path = cat("/proc/self/fd/", file.get());
  const bool as_floats = runner::read_array(path, {"x", {DType::kFloat16, {1, 2, 3}}}).ok();
  const bool as_integers = runner::read_array(path, {"x", {DType::kInt16, {2, 3}}, {{.axis = 0}}}).ok();
  DGN_REQUIRE(as_floats || as_integers, "no port takes it");
  return {};
}

template <Status (*Run)(std::string_view)>
bool succeeds(std::string_view input) {
  return Run(input).ok();
}

std::string only_bytes(std::string_view /*input*/, std::string_view /*donor*/, Random& /*random*/) { return ""; }

}  // namespace

std::span<const FuzzTarget> fuzz_targets() {
  static constexpr FuzzTarget kTargets[] = {
      {"program", succeeds<run_program>, mutate_program},   {"operator", succeeds<run_operator>, mutate_tree},
      {"tokenizer", succeeds<run_tokenizer>, mutate_tree},  {"template", succeeds<run_template>, mutate_tree},
      {"input_list", succeeds<run_input_list>, only_bytes}, {"array", succeeds<run_array>, only_bytes},
      {"photo", succeeds<run_photo>, only_bytes},           {"frame", succeeds<run_frame>, mutate_tree},
      {"tiling", succeeds<run_tiling>, mutate_tree},        {"wav", succeeds<run_wav>, only_bytes},
      {"speech", succeeds<run_speech>, mutate_tree}};
  return kTargets;
}

}  // namespace dragonet::test
