#include "convert.h"
#include "generate/language_model.h"
#include "signals.h"

namespace dragonet::python {
namespace {

using llm::LanguageModel;

nb::object logits_of(LanguageModel& model, const llm::Tokens& tokens) {
  unwrap(model.expect_within_context(tokens.size()));
  const Tensor logits = unwrap(Tensor::allocate({DType::kFloat32, {std::ssize(tokens), model.vocabulary()}}));
  SignalCheck signals(&model);
  signals.run([&] { return model.logits(tokens, logits.view().as<float>(), &signals); });
  return to_python(logits);
}

llm::Tokens tokenize(const llm::Tokenizer& tokenizer, nb::handle given) {
  const auto text = record_from<std::string>(given);
  return without_gil([&] { return tokenizer.encode(text); });
}

}  // namespace

void bind_llm(nb::module_& module) {
  module.attr("MAX_CONTEXT") = kMaxContext;
  nb::class_<llm::Tokenizer>(module, "Tokenizer")
      .def_static("create",
                  [](nb::handle data) { return unwrap(llm::Tokenizer::create(record_from<llm::TokenizerData>(data))); })
      .def("encode", tokenize)
      .def("decode", [](const llm::Tokenizer& self, const llm::Tokens& tokens) {
        return to_python(unwrap(self.decode(tokens)));
      });
  module.def("chunk_lengths", [](const std::vector<int64_t>& lengths, nb::handle rewinding, int64_t tokens) {
    const llm::Chunking on_npu{lengths, record_from<llm::Rewinding>(rewinding).most_padding()};
    std::vector<int64_t> chunks;
    for (; tokens > 0; tokens -= chunks.back()) chunks.push_back(on_npu.next_length(tokens));
    return chunks;
  });
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def_static(
          "create",
          [](const Loaded& loaded) {
            return std::shared_ptr<LanguageModel>(without_gil([&] { return LanguageModel::create(loaded.program); }));
          })
      .def("tokenizer", &LanguageModel::tokenizer, nb::rv_policy::reference_internal)
      .def("text_prompt", [](const LanguageModel& self,
                             nb::handle text) { return unwrap(self.text_prompt(record_from<std::string>(text))); })
      .def("chat_prompt",
           [](const LanguageModel& self, nb::handle messages) {
             return unwrap(self.chat_prompt(record_from<std::vector<llm::Message>>(messages)));
           })
      .def("expect_within_context",
           [](const LanguageModel& self, size_t tokens) { unwrap(self.expect_within_context(tokens)); })
      .def("logits", logits_of)
      .def("start",
           [](LanguageModel& self, const llm::Tokens& prompt, nb::handle sampling, nb::handle max_new_tokens) {
             SignalCheck::expect_idle(&self);
             unwrap(self.start(prompt, record_from<llm::Sampling>(sampling), record_from<int64_t>(max_new_tokens)));
           })
      .def("next",
           [](LanguageModel& self) {
             SignalCheck signals(&self);
             const std::optional<std::string> text = signals.run([&] { return self.next(&signals); });
             return to_python(text ? Tree(*text) : Tree());
           })
      .def("abandon_reply", &LanguageModel::abandon_reply)
      .def("cancel", &LanguageModel::cancel)
      .def("report", [](const LanguageModel& self) { return to_python(to_tree(self.report())); });
}

}  // namespace dragonet::python
