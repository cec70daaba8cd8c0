#include "base/json.h"
#include "embedding/schema.h"
#include "format/program_file.h"
#include "format/tree_codec.h"
#include "image_targets.h"
#include "ops/conv.h"
#include "speech_targets.h"
#include "targets.h"

namespace dragonet::test {
namespace {

void add_operators(const cpu::PartitionData& partition, std::vector<Seed>& seeds) {
  for (const cpu::StepData& step : partition.steps) {
    OperatorCase own{step.op, step.attributes, must(slot_types(partition.slots, step.inputs, false)), step.packing};
    if (step.packing != cpu::Packing::kNone) own.inputs[ops::kWeight] = {DType::kFloat32, step.weight_shape};
    seeds.push_back({"operator", encode(to_tree(own))});
  }
}

void add_template(const llm::TemplateData& data, std::vector<Seed>& seeds) {
  for (
      const char* chat : {
          R"({"messages": [{"role": "system", "content": " Be brief, ΑΣ.\n"}, {"role": "user", "content": "<s>é 1_0.5"},
               {"role": "assistant", "content": "so</think>\n it's"}], "template": {"enable_thinking": false}})",
          R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}, {"role": "assistant",
               "reasoning": "a", "tool_calls": [{"function": {"name": "f", "arguments": {"x": [1, -2.5, null]}}}]},
               {"role": "tool", "content": "7"}], "tools": [{"type": "function", "function": {"name": "f"}}]})"}) {
    const TemplateCase own{must(parse_json(data.code)), data.variables, data.characters,
                           must(parse<llm::Chat>(must(parse_json(chat))))};
    seeds.push_back({"template", encode(to_tree(own))});
  }
}

std::string npy(std::string_view header) {
  return cat("\x93NUMPY", std::string{1, 0, static_cast<char>(header.size()), 0}, header, std::string(48, '\1'));
}

}  // namespace

std::vector<Seed> seeds_from(const Bytes& program) {
  ProgramFile file = must(read_program(program));
  std::vector<Seed> seeds = {{"input_list", "\xef\xbb\xbf# outputs\r\nmask:=b.raw x:=a.raw\n\nc.raw\td.npy\n"},
                             {"array", npy("{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }")},
                             {"array", npy("{'descr': '>i8', 'fortran_order': True, 'shape': (1, 3L, 2), }")}};
  add_image_seeds(seeds);
  add_speech_seeds(seeds);
  // Fields that the runtime does not read are cleared, because mutating them would be wasted.
  file.program.metadata = {};
  for (schema::Method& method : file.program.methods) method.structure = {};
  for (schema::Variant& variant : file.program.variants) {
    for (schema::Plan& plan : variant.plans) plan.placement = {};
    for (const schema::BackendData& backend : variant.backends) {
      if (backend.name != "cpu") continue;
      const auto data = must(parse<cpu::BackendData>(backend.data));
      for (const cpu::PartitionData& partition : data.partitions) add_operators(partition, seeds);
    }
  }
  seeds.push_back({"program", std::string(text_of(must(write_program(file.program, file.constants))))});
  if (const auto model = parse<llm::ModelData>(file.program.language_model); model.ok()) {
    const std::string text = "<s>It's  2048 e\u0301\u0323 \u1112\u1161\u11ab \U0001f409\r\n</think> <|end|> ";
    seeds.push_back({"tokenizer", encode(to_tree(TokenizerCase{model->tokenizer, text}))});
    for (const llm::TemplateData& own : model->chat) add_template(own, seeds);
  }
  if (const auto task = parse<embedding::TaskData>(file.program.task); task.ok()) {
    const std::string text =
        "<s> Added solo ##e  \uff21\u0301 \u1112\u1161\u11ab \u0915\u094d\u0958 \U0001f409\r\n <mask>";
    seeds.push_back({"tokenizer", encode(to_tree(TokenizerCase{task->tokenizer, text}))});
  }
  return seeds;
}

}  // namespace dragonet::test
