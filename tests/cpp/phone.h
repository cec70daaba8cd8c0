// A fake phone for the runtime's tests. Files name its SoC, and fake_qnn.cpp stands in for its libraries.
#pragma once

#include <filesystem>
#include <fstream>

#include "backends/qnn/run/qnn_backend.h"
#include "backends/qnn/run/schema.h"
#include "base/record.h"
#include "fake_qnn.h"
#include "runtime/session.h"
#include "support.h"

namespace dragonet::test {

namespace fs = std::filesystem;

class Phone : public testing::Test {
 protected:
  // A variant whose graphs, one after another, copy four floats.
  struct Recipe {
    std::string target;
    bool online = false;
    std::string version = "2.47.0";
    std::vector<int64_t> spills = {0};  // One for each context.
    qnn::GpuPrecision precision = qnn::GpuPrecision::kFloat16;
    bool shares_weights = false;
  };

  Phone() {
    std::string pattern = testing::TempDir() + "phone-XXXXXX";
    root_ = mkdtemp(pattern.data());
    for (const char* name : {"libQnnHtp.so", "libQnnGpu.so"}) fs::create_symlink(FAKE_QNN, root_ / name);
    write("vendor/build.prop", "ro.soc.manufacturer=QTI\nro.soc.model=SM8650\n");
    settings_ = {.qnn_path = root_, .cache_dir = root_ / "cache/of/contexts", .system_root = root_};
    // The votes would clutter every list of calls.
    settings_.options.performance = Performance::kNoVote;
    phone_ = {};
  }
  ~Phone() override { fs::remove_all(root_); }

  void write(const std::string& path, const std::string& text) {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  schema::Variant variant(const Recipe& recipe, std::vector<Bytes>& constants) {
    const bool is_gpu = recipe.target.ends_with(":gpu");
    qnn::BackendData data{recipe.target.substr(0, recipe.target.find(':')), recipe.version};
    data.gpu_precision = recipe.precision;
    const auto port = [&](int index) { return qnn::Port{type_, element_, type_.shape, index}; };
    const qnn::TensorSpec tensor{element_, type_.shape};
    for (const int64_t spill : recipe.spills) {
      data.graphs.push_back(
          {.inputs = {port(0)}, .outputs = {port(1)}, .context = static_cast<int32_t>(data.contexts.size())});
      data.contexts.push_back({is_gpu ? -1 : static_cast<ConstantId>(constants.size()), recipe.shares_weights, spill});
      const auto name = std::make_shared<std::string>(recipe.target);
      constants.emplace_back(name->data(), name->size(), name);
      if (recipe.online || is_gpu) data.lists.push_back({{tensor, tensor}, {{operator_, {0}, {1}}}, {0}, {1}});
    }
    const schema::Plan plan{.slots = {{type_, Home::kInput}, {type_, Home::kOutput}},
                            .steps = {{.inputs = {0}, .outputs = {1}}},
                            .outputs = {1},
                            .probe = probe_};
    return {recipe.target, "fp16", {{is_gpu ? "gpu" : "htp", to_tree(data)}}, {plan}};
  }

  Result<std::shared_ptr<const Program>> load(const std::vector<Recipe>& recipes) {
    schema::Program program{.methods = {{"forward", {{"x", type_}}, {{"y", type_}}}}};
    std::vector<Bytes> constants;
    for (const Recipe& recipe : recipes) program.variants.push_back(variant(recipe, constants));
    return load(program, constants);
  }

  // Like a language model: two shards, each with two states, and two methods whose graphs share each shard's weights.
  // Each graph also reads a fifth state, as it might a position.
  std::unique_ptr<Session> start_decoder() {
    std::vector<Bytes> constants;
    schema::Program program{
        .variants = {variant({.target = "SM8650", .spills = {100, 300}, .shares_weights = true}, constants)}};
    const TensorType cache{DType::kFloat16, {64}};
    constants.push_back(must(Buffer::allocate(cache.bytes())).bytes());
    for (int i = 0; i < 5; ++i) program.states.push_back({cat("state", i), cache, 2});
    schema::Variant& own = program.variants[0];
    auto data = must(parse<qnn::BackendData>(own.backends[0].data));
    for (qnn::GraphData& graph : data.graphs) graph.inputs.resize(4, {cache, qnn::Element::kFloat16, cache.shape});
    data.graphs = {data.graphs[0], data.graphs[1], data.graphs[0], data.graphs[1]};
    own.backends[0].data = to_tree(data);
    own.plans.clear();
    for (int method = 0; method < 2; ++method) {
      program.methods.push_back({cat("method", method), {{"x", type_}}, {{"y", type_}}});
      schema::Plan& plan =
          own.plans.emplace_back(schema::Plan{.method = method, .arena_bytes = kAlignment, .outputs = {7}});
      for (int i = 0; i < 5; ++i) plan.slots.push_back({cache, Home::kState, i});
      for (const Home home : {Home::kInput, Home::kArena, Home::kOutput}) plan.slots.push_back({type_, home});
      plan.steps = {{.partition = 2 * method, .inputs = {5, 0, 2, 4}, .outputs = {6}},
                    {.partition = 2 * method + 1, .inputs = {6, 1, 3, 4}, .outputs = {7}}};
    }
    return must(Session::create(must(load(program, constants))));
  }

  Result<std::shared_ptr<const Program>> load(const schema::Program& program, const std::vector<Bytes>& constants) {
    DGN_LET(const Bytes bytes, write_program(program, constants));
    DGN_LET(ProgramFile file, read_program(bytes));
    return load_file(std::move(file));
  }

  Result<std::shared_ptr<const Program>> load_file(ProgramFile file) {
    std::array backends = {qnn::kHtpBackend, qnn::kGpuBackend};
    for (Backend& backend : backends) backend.emulated = false;
    return Program::load(std::make_shared<ProgramFile>(std::move(file)), backends, {"", settings_, backend_});
  }

  std::unique_ptr<Session> start(const Recipe& recipe) { return must(Session::create(must(load({recipe})))); }

  Status run(Session& session, const RunOptions& options = {}, int method = 0) {
    const Tensor x = must(Tensor::allocate(type_));
    x.view().set(3, 2.5);
    DGN_LET(const auto outputs, session.run(method, std::array{Input{x.view()}}, options));
    EXPECT_TRUE(is_close(x.view(), outputs[0].view(), 0));
    return {};
  }

  // Returns the library calls made since this function was last called.
  std::string calls() {
    const std::scoped_lock lock(fake_qnn()->mutex);
    return join(std::exchange(phone_.calls, {}), "; ");
  }

  fs::path root_;
  BackendSettings settings_;
  TensorType type_{DType::kFloat32, {4}};
  qnn::Element element_ = qnn::Element::kFloat16;
  schema::Probe probe_;
  std::string backend_;
  std::string operator_ = "Reshape";
  FakePhone& phone_ = fake_qnn()->phone;
};

}  // namespace dragonet::test
