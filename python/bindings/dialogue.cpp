#include "dialogue/dialogue.h"

#include "convert.h"
#include "images.h"
#include "signals.h"

namespace dragonet::python {
namespace {

// A dialogue with the one model and the options that `dragonet chat` uses for all of its replies.
struct CommandChat {
  std::shared_ptr<const Program> program;
  std::unique_ptr<llm::LanguageModel> model;
  dialogue::Dialogue talk;
  dialogue::ReplyOptions options;

  dialogue::Speaker speaker() const { return {*program, *model}; }
};

// Passes a reply to a Python function. An exception from that function, or from a signal handler, ends the reply.
class FunctionDisplay final : public dialogue::Display {
 public:
  FunctionDisplay(const void* busy, nb::handle function) : signals_(busy), function_(function) {}

  bool is_requested(bool is_last) override { return signals_.is_requested(is_last); }
  bool show(llm::PieceKind /*kind*/, const std::string& text) override {
    const nb::gil_scoped_acquire held;
    try {
      function_(to_python(Tree(text)));
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
    }
    return raised_ == nullptr;
  }

  // Ctrl-C ends only the reply, so KeyboardInterrupt is swallowed.
  void rethrow() const {
    try {
      if (raised_ || signals_.raised()) std::rethrow_exception(raised_ ? raised_ : signals_.raised());
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_KeyboardInterrupt)) throw;
    }
  }

 private:
  SignalCheck signals_;
  nb::handle function_;
  std::exception_ptr raised_;
};

std::shared_ptr<CommandChat> open_chat(const Loaded& loaded, nb::handle opening,
                                       const std::vector<Array>& history_photos, const std::vector<Array>& first_photos,
                                       nb::handle options) {
  auto chat = std::make_shared<CommandChat>();
  chat->program = loaded.program;
  chat->options = record_from<dialogue::ReplyOptions>(options);
  chat->model = without_gil([&] { return dialogue::resume_or_create(loaded.program, chat->options.save_to); });
  chat->talk = unwrap(dialogue::Dialogue::create(record_from<dialogue::Opening>(opening), frames_from(history_photos),
                                                 chat->model->messages()));
  unwrap(chat->talk.attach(frames_from(first_photos)));
  unwrap(chat->talk.check(chat->speaker(), chat->options));
  return chat;
}

nb::object write_reply(CommandChat& chat, nb::handle show) {
  FunctionDisplay display(&chat, show);
  const Tree reply = without_gil([&] { return chat.talk.reply(chat.speaker(), chat.options, display); });
  display.rethrow();
  return to_python(reply);
}

}  // namespace

void bind_dialogue(nb::module_& module) {
  nb::class_<CommandChat>(module, "Dialogue")
      .def_static("open", open_chat)
      .def("awaits_reply", [](const CommandChat& self) { return self.talk.awaits_reply(); })
      .def("ask", [](CommandChat& self, nb::handle text) { unwrap(self.talk.ask(record_from<std::string>(text))); })
      .def("reply", write_reply);
  module.def("message_in_line", [](nb::handle line) {
    const auto message = unwrap(dialogue::message_in_line(record_from<std::string>(line)));
    return to_python(message ? Tree(*message) : Tree());
  });
}

}  // namespace dragonet::python
