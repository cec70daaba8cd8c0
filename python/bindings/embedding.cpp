#include "convert.h"
#include "embedding/embedder.h"
#include "signals.h"

namespace dragonet::python {
namespace {

using embedding::Embedder;
using embedding::TextInputs;

embedding::PromptChoice prompt_from(nb::handle name, nb::handle text) {
  embedding::PromptChoice prompt;
  if (!name.is_none()) prompt.name = record_from<std::string>(name);
  if (!text.is_none()) prompt.text = record_from<std::string>(text);
  return prompt;
}

nb::object embed_texts(const Embedder& embedder, const std::vector<nb::bytes>& given, nb::handle name,
                       nb::handle text) {
  std::vector<std::string_view> texts;
  texts.reserve(given.size());
  for (const nb::bytes& own : given) texts.emplace_back(own.c_str(), own.size());
  const embedding::PromptChoice prompt = prompt_from(name, text);
  const Tensor vectors = unwrap(Tensor::allocate({DType::kFloat32, {std::ssize(texts), embedder.width()}}));
  const std::span room(reinterpret_cast<float*>(vectors.view().data), vectors.type.elements());
  SignalCheck signals(&embedder);
  signals.run([&] { return embedder.embed(texts, prompt, room, &signals); });
  return to_python(vectors);
}

// Returns the method's inputs for one text, padded to the first of `lengths` that is long enough, if any is.
nb::list padded_text(const TextInputs& inputs, const std::string& text, nb::handle prompt,
                     const std::vector<int64_t>& lengths) {
  const auto tokenized = unwrap(inputs.tokenize(std::array{std::string_view(text)}, prompt_from(nb::none(), prompt)));
  const int64_t count = std::max<int64_t>(std::ssize(tokenized.tokens[0]), 1);
  const auto fitting = std::ranges::lower_bound(lengths, count);
  const int64_t length = fitting != lengths.end() ? *fitting : count;
  nb::list tensors;
  for (const Tensor& tensor : unwrap(inputs.pad(tokenized, std::array<size_t, 1>{0}, length, MemoryBudget())))
    tensors.append(to_python(tensor));
  return tensors;
}

}  // namespace

void bind_embedding(nb::module_& module) {
  nb::class_<TextInputs>(module, "TextInputs")
      .def_static("create", [](nb::handle task) { return unwrap(TextInputs::create(tree_from(task))); })
      .def("padded", padded_text, nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Embedder>(module, "Embedder")
      .def_static("create",
                  [](const Loaded& loaded) {
                    return std::shared_ptr<Embedder>(without_gil([&] { return Embedder::create(loaded.program); }));
                  })
      .def("embed", embed_texts, nb::arg(), nb::arg().none(), nb::arg().none());
}

}  // namespace dragonet::python
