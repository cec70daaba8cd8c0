#include "convert.h"
#include "signals.h"
#include "speech/transcriber.h"

namespace dragonet::python {
namespace {

using speech::Transcriber;

nb::object float_array(const std::vector<float>& values, const Shape& shape) {
  const Tensor tensor = unwrap(Tensor::allocate({DType::kFloat32, shape}));
  std::ranges::copy(values, tensor.view().as<float>());
  return to_python(tensor);
}

// Mixes and resamples the next samples. Passing None ends the stream.
nb::object mono_samples(audio::MonoStream& stream, nb::handle given) {
  std::vector<float> results;
  if (given.is_none()) {
    stream.finish(results);
  } else {
    const Tensor samples = tensor_from(nb::cast<Array>(given));
    without_gil([&] { return stream.push(samples.view(), results); });
  }
  return float_array(results, {std::ssize(results)});
}

// Returns the encoder's input for a short recording at the model's rate, or None if it is silent.
nb::object first_window(nb::handle mel, int64_t window_frames, const Array& given) {
  const auto settings = record_from<audio::MelSettings>(mel);
  const Tensor samples = tensor_from(given);
  if (samples.type.dtype != DType::kFloat32) throw Failure("the samples must be float32");
  audio::LogMel log_mel = unwrap(audio::LogMel::make(settings, MemoryBudget()));
  speech::WindowCutter cutter(settings, window_frames);
  log_mel.push({samples.view().as<float>(), static_cast<size_t>(samples.type.elements())}, cutter.frames());
  log_mel.finish(cutter.frames());
  cutter.end_at(samples.type.elements() / settings.hop);
  const std::optional<speech::Window> window = cutter.next();
  if (!window) return nb::none();
  const Tensor features = unwrap(Tensor::allocate({DType::kFloat32, {1, settings.bands(), window_frames}}));
  cutter.write(*window, features.view());
  return to_python(features);
}

// Takes samples, or with None finishes the recording. Returns the segments that this has added.
nb::object advance(Transcriber& transcriber, nb::handle given) {
  SignalCheck signals(&transcriber);
  const std::vector<speech::Segment>& segments = transcriber.transcript().segments;
  const int64_t before = std::ssize(segments);
  if (given.is_none()) {
    signals.run([&] { return transcriber.finish(&signals); });
  } else {
    const Tensor samples = tensor_from(nb::cast<Array>(given));
    signals.run([&] { return transcriber.push(samples.view(), &signals); });
  }
  return to_python(to_tree(std::vector(segments.begin() + before, segments.end())));
}

}  // namespace

void bind_speech(nb::module_& module) {
  module.def("first_window", first_window);
  nb::class_<audio::MonoStream>(module, "MonoStream")
      .def_static("create",
                  [](int64_t from_rate, int64_t channels, int64_t to_rate) {
                    return unwrap(audio::MonoStream::make(from_rate, channels, to_rate));
                  })
      .def("advance", mono_samples, nb::arg("samples").none());
  nb::class_<Transcriber>(module, "Transcriber")
      .def_static(
          "create",
          [](const Loaded& loaded) {
            return std::shared_ptr<Transcriber>(without_gil([&] { return Transcriber::create(loaded.program); }));
          })
      .def("start",
           [](Transcriber& self, nb::handle options) {
             SignalCheck::expect_idle(&self);
             unwrap(self.start(record_from<speech::RecordingOptions>(options)));
           })
      .def("advance", advance, nb::arg("samples").none())
      .def("transcript", [](const Transcriber& self) { return to_python(to_tree(self.transcript())); })
      .def("abandon_recording", &Transcriber::abandon_recording);
}

}  // namespace dragonet::python
