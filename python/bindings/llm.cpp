#include <atomic>

#include "convert.h"
#include "generate/language_model.h"
#include "images.h"
#include "signals.h"
#include "text/chat/builtins.h"

namespace dragonet::python {
namespace {

using llm::LanguageModel;

nb::object logits_of(LanguageModel& model, const llm::Tokens& tokens, nb::handle given, const llm::Tokens& source) {
  const auto adapter = record_from<std::string>(given);
  unwrap(model.expect_within_context(tokens.size()));
  const Tensor logits = unwrap(Tensor::allocate({DType::kFloat32, {std::ssize(tokens), model.vocabulary()}}));
  SignalCheck signals(&model);
  signals.run([&] { return model.logits(tokens, logits.view().as<float>(), &signals, adapter, source); });
  return to_python(logits);
}

llm::Tokens chat_prompt(const LanguageModel& model, nb::handle given, const std::vector<Array>& photos) {
  const auto chat = record_from<llm::Chat>(given);
  const std::vector<image::Frame> frames = frames_from(photos);
  return without_gil([&] { return model.chat_prompt(chat, frames); });
}

nb::object chat_logits(LanguageModel& model, nb::handle given, const std::vector<Array>& photos, nb::handle name) {
  const auto chat = record_from<llm::Chat>(given);
  const auto adapter = record_from<std::string>(name);
  const std::vector<image::Frame> frames = frames_from(photos);
  const size_t count = chat_prompt(model, given, photos).size();
  unwrap(model.expect_within_context(count));
  const Tensor logits = unwrap(Tensor::allocate({DType::kFloat32, {static_cast<int64_t>(count), model.vocabulary()}}));
  SignalCheck signals(&model);
  signals.run([&] { return model.chat_logits(chat, frames, count, logits.view().as<float>(), &signals, adapter); });
  return to_python(logits);
}

llm::Tokens tokenize(const llm::Tokenizer& tokenizer, nb::handle given, bool adds_special_tokens) {
  const auto text = record_from<std::string>(given);
  return without_gil([&] { return tokenizer.encode(text, adds_special_tokens); });
}

// Any thread may set this flag to end a reply, even while another thread is using the model.
struct Cancellation {
  std::atomic<bool> is_set = false;
};

nb::object next_pieces(LanguageModel& model, const Cancellation& cancellation) {
  struct Either final : Interruption {
    Either(const void* busy, const Cancellation& given) : signals(busy), cancellation(given) {}
    bool is_requested(bool is_last) override {
      if (signals.is_requested(is_last)) return true;
      return was_cancelled = cancellation.is_set;
    }

    SignalCheck signals;
    const Cancellation& cancellation;
    bool was_cancelled = false;
  } either(&model, cancellation);
  if (cancellation.is_set) model.cancel();
  const std::optional<llm::ReplyPieces> pieces = either.signals.run([&] {
    Result<std::optional<llm::ReplyPieces>> piece = model.next(&either);
    return either.was_cancelled ? std::nullopt : piece;
  });
  if (!pieces) return nb::none();
  Tree::List pairs;
  for (const llm::ReplyPiece& piece : *pieces) pairs.emplace_back(Tree::List{piece.text, to_tree(piece.kind)});
  return to_python(pairs);
}

std::string path_from(const nb::bytes& path) { return {path.c_str(), path.size()}; }

std::shared_ptr<LanguageModel> conversation_of(const LanguageModel& model, nb::handle given) {
  const auto path = given.is_none() ? std::nullopt : std::optional(path_from(nb::cast<nb::bytes>(given)));
  return without_gil([&] { return model.conversation(path); });
}

void save_conversation(LanguageModel& model, const nb::bytes& given) {
  SignalCheck::expect_idle(&model);
  const std::string path = path_from(given);
  without_gil([&] { return model.save(path); });
}

void start_chat(LanguageModel& model, nb::handle chat, const std::vector<Array>& photos, nb::handle settings) {
  SignalCheck::expect_idle(&model);
  auto own = record_from<llm::Chat>(chat);
  const llm::Settings chosen = unwrap(model.settings(tree_from(settings)));
  const std::vector<image::Frame> frames = frames_from(photos);
  without_gil([&] { return model.start_chat(std::move(own), chosen, frames); });
}

nb::object template_builtins() {
  using namespace llm::jinja;
  const auto names = [](std::initializer_list<Builtins> tables) {
    Tree::List all;
    for (const Builtins table : tables) std::ranges::copy(names_in(table), std::back_inserter(all));
    return all;
  };
  return to_python(Tree::Map{{"filters", names({text_filters(), list_filters()})},
                             {"tests", names({tests()})},
                             {"methods", names({text_methods(), methods_of(Kind::kDict), methods_of(Kind::kList)})}});
}

// The date is fixed, so that the same checkpoint always compiles to the same bytes.
nb::object render_for_compiling(const llm::ChatTemplate& chat_template, nb::handle given) {
  const auto chat = record_from<llm::Chat>(given);
  const std::tm noon{.tm_hour = 12, .tm_mday = 1, .tm_year = 125, .tm_wday = 3};
  return to_python(llm::to_utf8(without_gil([&] { return chat_template.render(chat, &noon); }).text));
}

void expect_defaults(nb::handle given) {
  const auto settings = unwrap(parse<llm::Settings>(record_from<llm::Defaults>(given).settings));
  if (settings.max_new_tokens < 0) unwrap(Status(invalid("max_new_tokens must be 0 or more")));
  unwrap(llm::StopStrings::create(settings.stop));
  unwrap(llm::Sampler().restart(settings.sampling, 0));
}

}  // namespace

void bind_llm(nb::module_& module) {
  module.attr("MAX_CONTEXT") = kMaxContext;
  nb::class_<llm::Tokenizer>(module, "Tokenizer")
      .def_static("create",
                  [](nb::handle data) { return unwrap(llm::Tokenizer::create(record_from<llm::TokenizerData>(data))); })
      .def("encode", tokenize, nb::arg("text"), nb::arg("add_special_tokens") = true)
      .def("decode", [](const llm::Tokenizer& self, const llm::Tokens& tokens) {
        return to_python(unwrap(self.decode(tokens)));
      });
  nb::class_<llm::ChatTemplate>(module, "ChatTemplate")
      .def_static(
          "create",
          [](nb::handle data) { return unwrap(llm::ChatTemplate::create(record_from<llm::TemplateData>(data))); })
      .def("render", render_for_compiling);
  nb::class_<Cancellation>(module, "Cancellation").def(nb::init<>()).def("set", [](Cancellation& self) {
    self.is_set = true;
  });
  module.def("template_builtins", template_builtins);
  module.def("expect_defaults", expect_defaults);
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
      .def("chat_prompt", chat_prompt)
      .def("chat_logits", chat_logits)
      .def("expect_within_context",
           [](const LanguageModel& self, size_t tokens) { unwrap(self.expect_within_context(tokens)); })
      .def("logits", logits_of)
      .def("start",
           [](LanguageModel& self, const llm::Tokens& prompt, nb::handle settings) {
             SignalCheck::expect_idle(&self);
             unwrap(self.start(prompt, unwrap(self.settings(tree_from(settings)))));
           })
      .def("start_chat", start_chat)
      .def("conversation", conversation_of, nb::arg("path").none())
      .def("save", save_conversation)
      .def("messages", [](const LanguageModel& self) { return to_python(self.messages()); })
      .def("next", next_pieces)
      .def("abandon_reply", &LanguageModel::abandon_reply)
      .def("cancel", &LanguageModel::cancel)
      .def("last_reply", [](const LanguageModel& self) { return to_python(self.last_reply()); });
}

}  // namespace dragonet::python
