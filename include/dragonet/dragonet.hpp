// A C++17 wrapper over the C API. It owns the handles, and turns failures into dragonet::api::Error.
//
//   const dragonet::api::Program program("model.dgn");
//   dragonet::api::Session session(program);
//   session.run({program.input(0).over(pixels)}, {program.output(0).over(scores)});
#pragma once

#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "dragonet/dragonet.h"

namespace dragonet::api {

class Error : public std::runtime_error {
 public:
  explicit Error(dragonet_status status) : std::runtime_error(dragonet_last_error()), status_(status) {}
  dragonet_status status() const { return status_; }

 private:
  dragonet_status status_;
};

inline void check(dragonet_status status) {
  if (status != DRAGONET_OK) throw Error(status);
}

// A zeroed struct of the C API with its size set.
template <class Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

struct Tensor : dragonet_tensor {
  Tensor() : dragonet_tensor(sized<dragonet_tensor>()) {}

  // The same tensor in the memory of a vector or an array.
  template <class Container>
  Tensor over(Container& memory) const {
    Tensor tensor = *this;
    tensor.data = const_cast<void*>(static_cast<const void*>(std::data(memory)));
    tensor.bytes = std::size(memory) * sizeof *std::data(memory);
    return tensor;
  }

  size_t elements() const {
    size_t count = 1;
    for (int32_t axis = 0; axis < rank; ++axis) count *= shape[axis] > 0 ? static_cast<size_t>(shape[axis]) : 0;
    return count;
  }
};

// A view of a camera frame's or a photo's pixels. Set `rotation` and the other fields as needed.
struct Frame : dragonet_frame {
  // For a format in one buffer.
  Frame(dragonet_pixel_format own_format, int32_t own_width, int32_t own_height, const dragonet_plane& pixels)
      : dragonet_frame(sized<dragonet_frame>()) {
    format = own_format;
    width = own_width;
    height = own_height;
    planes[0] = pixels;
  }

  // For Android's YUV_420_888.
  Frame(int32_t own_width, int32_t own_height, const dragonet_plane& y, const dragonet_plane& u,
        const dragonet_plane& v)
      : Frame(DRAGONET_PIXELS_YUV420, own_width, own_height, y) {
    planes[1] = u;
    planes[2] = v;
  }
};

// The targets that loading passed over or that have failed to run, and why.
using Skipped = std::vector<std::pair<std::string, std::string>>;

inline Skipped skipped_of(const dragonet_program* program) {
  Skipped all;
  const char* target = nullptr;
  const char* reason = nullptr;
  while (dragonet_program_get_skipped(program, static_cast<int32_t>(all.size()), &target, &reason) != 0)
    all.emplace_back(target, reason);
  return all;
}

// The target of the variant that runs.
inline std::string target_of(const dragonet_program* program) {
  auto info = sized<dragonet_program_info>();
  check(dragonet_program_get_info(program, &info));
  return info.target;
}

class Program {
 public:
  explicit Program(const std::string& path, const dragonet_load_options& options = sized<dragonet_load_options>()) {
    dragonet_program* loaded = nullptr;
    check(dragonet_program_load(path.c_str(), &options, &loaded));
    handle_.reset(loaded);
  }

  // A part of an open file, such as an APK's asset.
  Program(int fd, int64_t offset, int64_t bytes,
          const dragonet_load_options& options = sized<dragonet_load_options>()) {
    dragonet_program* loaded = nullptr;
    check(dragonet_program_load_fd(fd, offset, bytes, &options, &loaded));
    handle_.reset(loaded);
  }

  const dragonet_program* handle() const { return handle_.get(); }

  dragonet_program_info info() const {
    auto info = sized<dragonet_program_info>();
    check(dragonet_program_get_info(handle(), &info));
    return info;
  }

  Skipped skipped() const { return skipped_of(handle()); }

  std::vector<dragonet_placement> placement() const {
    size_t count = 0;
    check(dragonet_program_get_placement(handle(), nullptr, 0, &count));
    std::vector<dragonet_placement> records(count, sized<dragonet_placement>());
    check(dragonet_program_get_placement(handle(), records.data(), records.size(), &count));
    return records;
  }

  int32_t find_method(const std::string& name) const {
    int32_t method = 0;
    check(dragonet_program_find_method(handle(), name.c_str(), &method));
    return method;
  }

  dragonet_method_info method(int32_t method = 0) const {
    auto info = sized<dragonet_method_info>();
    check(dragonet_program_get_method(handle(), method, &info));
    return info;
  }

  Tensor input(int32_t index, int32_t method = 0) const { return describe(dragonet_program_get_input, index, method); }
  Tensor output(int32_t index, int32_t method = 0) const {
    return describe(dragonet_program_get_output, index, method);
  }

  // The input with the shape that it has for this frame.
  Tensor input(const dragonet_frame& frame, int32_t index = 0, int32_t method = 0) const {
    Tensor tensor;
    check(dragonet_program_get_frame_input(handle(), method, index, &frame, &tensor));
    return tensor;
  }

  // Prepares the frame in a vector, an array or a Buffer, and returns the input, which is in that memory.
  template <class Container>
  Tensor prepare(const dragonet_frame& frame, Container& memory, int32_t index = 0, int32_t method = 0) const {
    static_assert(!std::is_const_v<std::remove_pointer_t<decltype(std::data(memory))>>, "the memory is written");
    Tensor tensor = Tensor().over(memory);
    check(dragonet_program_prepare_frame(handle(), method, index, &frame, &tensor));
    return tensor;
  }

  // Moves boxes of x1, y1, x2, y2 from the input's pixels to the frame's.
  void map_boxes(const dragonet_frame& frame, float* boxes, size_t box_count,
                 dragonet_coordinates coordinates = DRAGONET_COORDINATES_UPRIGHT, int32_t index = 0,
                 int32_t method = 0) const {
    check(dragonet_program_map_boxes(handle(), method, index, &frame, coordinates, boxes, box_count));
  }

 private:
  Tensor describe(decltype(&dragonet_program_get_input) get, int32_t index, int32_t method) const {
    Tensor tensor;
    check(get(handle(), method, index, &tensor));
    return tensor;
  }

  std::unique_ptr<dragonet_program, decltype(&dragonet_program_free)> handle_{nullptr, dragonet_program_free};
};

// Memory that the NPU shares, for Tensor::over.
class Buffer {
 public:
  Buffer(const Program& program, size_t bytes) : size_(bytes) {
    dragonet_buffer* created = nullptr;
    check(dragonet_buffer_create(program.handle(), bytes, &created));
    handle_.reset(created);
  }

  unsigned char* data() const { return static_cast<unsigned char*>(dragonet_buffer_data(handle_.get())); }
  size_t size() const { return size_; }

 private:
  std::unique_ptr<dragonet_buffer, decltype(&dragonet_buffer_free)> handle_{nullptr, dragonet_buffer_free};
  size_t size_;
};

class Session {
 public:
  explicit Session(const Program& program) {
    dragonet_session* created = nullptr;
    check(dragonet_session_create(program.handle(), &created));
    handle_.reset(created);
  }

  // Returns the outputs with the shapes that the run gave them.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, std::vector<Tensor> outputs, int32_t method = 0,
                          const dragonet_run_options& options = sized<dragonet_run_options>()) {
    check(dragonet_session_run(handle_.get(), method, inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                               &options));
    return outputs;
  }

  void reset() { check(dragonet_session_reset(handle_.get())); }

  // The steps of the last run, if it was profiled.
  std::vector<dragonet_profile_event> profile() {
    size_t count = 0;
    check(dragonet_session_get_profile(handle_.get(), nullptr, 0, &count));
    std::vector<dragonet_profile_event> events(count, sized<dragonet_profile_event>());
    check(dragonet_session_get_profile(handle_.get(), events.data(), events.size(), &count));
    events.resize(count < events.size() ? count : events.size());
    return events;
  }

 private:
  std::unique_ptr<dragonet_session, decltype(&dragonet_session_free)> handle_{nullptr, dragonet_session_free};
};

// One conversation with a language model. The C API describes the JSON of prompts and settings.
class LanguageModel {
 public:
  // Is given whole characters, perhaps none, for each token. Returning false ends the reply.
  using Listener = std::function<bool(std::string_view)>;
  using PieceListener = std::function<bool(dragonet_piece_kind, std::string_view)>;

  explicit LanguageModel(const Program& program) {
    dragonet_llm* created = nullptr;
    check(dragonet_llm_create(program.handle(), &created));
    handle_.reset(created);
  }

  std::string target() const { return target_of(dragonet_llm_get_program(handle_.get())); }
  Skipped skipped() const { return skipped_of(dragonet_llm_get_program(handle_.get())); }

  std::vector<int32_t> tokenize(const std::string& prompt_json) const {
    return collect<std::vector<int32_t>>(prompt_json.size(), [&](int32_t* to, size_t capacity, size_t* count) {
      return dragonet_llm_tokenize_json(handle_.get(), prompt_json.c_str(), to, capacity, count);
    });
  }

  std::string detokenize(const std::vector<int32_t>& tokens) const {
    return collect<std::string>(0, [&](char* to, size_t capacity, size_t* bytes) {
      return dragonet_llm_detokenize(handle_.get(), tokens.data(), tokens.size(), to, capacity, bytes);
    });
  }

  // `cancels` is asked often while the prompt is being computed. If either function throws, the reply ends and the
  // exception passes on.
  dragonet_reply_info generate(const std::vector<int32_t>& prompt, const std::string& settings_json,
                               const Listener& listener, const std::function<bool()>& cancels = {}) {
    const auto hear_text = [](void* state, const char* text, size_t bytes) {
      return hear(state, DRAGONET_PIECE_ANSWER, text, bytes);
    };
    const auto any_kind = [&](dragonet_piece_kind /*kind*/, std::string_view text) { return listener(text); };
    return reply(any_kind, cancels, [&](void* state, dragonet_reply_info* info) {
      return dragonet_llm_generate_json(handle_.get(), prompt.data(), prompt.size(), settings_json.c_str(), hear_text,
                                        ask, state, info);
    });
  }

  // As `generate`, for a chat as `tokenize` takes it. The settings may also have "tool_choice" and "when_full".
  dragonet_reply_info chat(const std::string& chat_json, const std::string& settings_json,
                           const PieceListener& listener, const std::function<bool()>& cancels = {}) {
    return reply(listener, cancels, [&](void* state, dragonet_reply_info* info) {
      return dragonet_llm_chat(handle_.get(), chat_json.c_str(), settings_json.c_str(), hear, ask, state, info);
    });
  }

  // The same with photos, to which parts such as {"type": "image", "image": 0} refer.
  dragonet_reply_info chat(const std::string& chat_json, const std::vector<dragonet_frame>& photos,
                           const std::string& settings_json, const PieceListener& listener,
                           const std::function<bool()>& cancels = {}) {
    return reply(listener, cancels, [&](void* state, dragonet_reply_info* info) {
      return dragonet_llm_chat_with_photos(handle_.get(), chat_json.c_str(), photos.data(), photos.size(),
                                           settings_json.c_str(), hear, ask, state, info);
    });
  }

  // JSON with "answer", "thoughts", "tool_calls" and more. No listener may call this or the next two.
  std::string last_reply() {
    return collect<std::string>(0, [&](char* to, size_t capacity, size_t* bytes) {
      return dragonet_llm_last_reply(handle_.get(), to, capacity, bytes);
    });
  }

  // The JSON of the last chat's messages that were kept, and then its reply.
  std::string messages() {
    return collect<std::string>(0, [&](char* to, size_t capacity, size_t* bytes) {
      return dragonet_llm_messages(handle_.get(), to, capacity, bytes);
    });
  }

  void save(const std::string& path) { check(dragonet_llm_save(handle_.get(), path.c_str())); }

  // Another conversation over the same weights: an empty one, or one that was saved.
  LanguageModel conversation() const { return opened(nullptr); }
  LanguageModel conversation(const std::string& path) const { return opened(path.c_str()); }

 private:
  struct Callbacks {
    // No exception may pass through C.
    template <class Question>
    int32_t ends(Question question) {
      try {
        return question(*this) ? 1 : 0;
      } catch (...) {
        thrown = std::current_exception();
        return 1;
      }
    }

    const PieceListener& listener;
    const std::function<bool()>& cancels;
    std::exception_ptr thrown;
  };

  explicit LanguageModel(dragonet_llm* own) { handle_.reset(own); }

  LanguageModel opened(const char* path) const {
    dragonet_llm* created = nullptr;
    check(dragonet_llm_conversation(handle_.get(), path, &created));
    return LanguageModel(created);
  }

  static int32_t hear(void* state, dragonet_piece_kind kind, const char* text, size_t bytes) {
    return static_cast<Callbacks*>(state)->ends([&](Callbacks& self) { return !self.listener(kind, {text, bytes}); });
  }

  static int32_t ask(void* state) {
    return static_cast<Callbacks*>(state)->ends([](Callbacks& self) { return self.cancels && self.cancels(); });
  }

  template <class Write>
  static dragonet_reply_info reply(const PieceListener& listener, const std::function<bool()>& cancels, Write write) {
    Callbacks own{listener, cancels, nullptr};
    auto info = sized<dragonet_reply_info>();
    const dragonet_status status = write(&own, &info);
    if (own.thrown) std::rethrow_exception(own.thrown);
    check(status);
    return info;
  }

  // Calls `fill` again with more room until the whole result fits.
  template <class Items, class Fill>
  static Items collect(size_t count, Fill fill) {
    Items items;
    do {
      items.resize(count);
      check(fill(items.data(), items.size(), &count));
    } while (count > items.size());
    items.resize(count);
    return items;
  }

  std::unique_ptr<dragonet_llm, decltype(&dragonet_llm_free)> handle_{nullptr, dragonet_llm_free};
};

// Turns texts into vectors, for search.
class Embedder {
 public:
  explicit Embedder(const Program& program) {
    dragonet_embedder* created = nullptr;
    check(dragonet_embedder_create(program.handle(), &created));
    handle_.reset(created);
    check(dragonet_embedder_get_info(created, &info_));
  }

  std::string target() const { return target_of(dragonet_embedder_get_program(handle_.get())); }
  Skipped skipped() const { return skipped_of(dragonet_embedder_get_program(handle_.get())); }

  size_t width() const { return static_cast<size_t>(info_.width); }
  size_t max_tokens() const { return static_cast<size_t>(info_.max_tokens); }

  // Returns `width()` numbers for each text, one vector after another.
  std::vector<float> embed(const std::vector<std::string>& texts,
                           const dragonet_embed_options& options = sized<dragonet_embed_options>()) const {
    std::vector<const char*> starts;
    std::vector<size_t> sizes;
    for (const std::string& text : texts) {
      starts.push_back(text.data());
      sizes.push_back(text.size());
    }
    std::vector<float> vectors(texts.size() * width());
    check(dragonet_embedder_embed(handle_.get(), starts.data(), sizes.data(), texts.size(), &options, vectors.data(),
                                  vectors.size()));
    return vectors;
  }

 private:
  std::unique_ptr<dragonet_embedder, decltype(&dragonet_embedder_free)> handle_{nullptr, dragonet_embedder_free};
  dragonet_embedder_info info_ = sized<dragonet_embedder_info>();
};

struct Segment {
  double start = 0, end = 0;  // In seconds.
  std::string text;
};

struct Transcript {
  std::string text;
  std::string language;  // Its code. It is empty if there has been no speech to detect it in.
  std::vector<Segment> segments;
  double duration = 0;
};

// Transcribes one recording at a time: `start`, `push` as often as samples come, and `finish`.
class SpeechModel {
 public:
  explicit SpeechModel(const Program& program) {
    dragonet_speech* created = nullptr;
    check(dragonet_speech_create(program.handle(), &created));
    handle_.reset(created);
  }

  std::string target() const { return target_of(dragonet_speech_get_program(handle_.get())); }
  Skipped skipped() const { return skipped_of(dragonet_speech_get_program(handle_.get())); }

  std::vector<std::string> languages() const {
    std::vector<std::string> codes;
    while (const char* code = dragonet_speech_get_language(handle_.get(), codes.size())) codes.emplace_back(code);
    return codes;
  }

  // An empty language is detected.
  void start(int32_t sample_rate, int32_t channels = 1, const std::string& language = "",
             dragonet_speech_task task = DRAGONET_SPEECH_DEFAULT) {
    const dragonet_recording recording{sizeof recording, sample_rate, channels, language.c_str(), task, 0};
    check(dragonet_speech_start(handle_.get(), &recording));
  }

  // The channels are interleaved, and `count` is of all of them together.
  void push(const float* samples, size_t count) {
    check(dragonet_speech_push(handle_.get(), samples, DRAGONET_FLOAT32, count));
  }
  void push(const int16_t* samples, size_t count) {
    check(dragonet_speech_push(handle_.get(), samples, DRAGONET_INT16, count));
  }

  Transcript finish() {
    check(dragonet_speech_finish(handle_.get()));
    return transcript();
  }

  // From any thread. The recording keeps the transcript that it has.
  void stop() { dragonet_speech_stop(handle_.get()); }

  // What has been transcribed so far. No other thread may push meanwhile.
  Transcript transcript() {
    auto own = sized<dragonet_transcript>();
    check(dragonet_speech_get_transcript(handle_.get(), &own));
    Transcript copy{own.text, own.language, {}, own.duration};
    for (size_t index = 0; index < own.segment_count; ++index) {
      auto segment = sized<dragonet_segment>();
      check(dragonet_speech_get_segment(handle_.get(), index, &segment));
      copy.segments.push_back({segment.start, segment.end, segment.text});
    }
    return copy;
  }

 private:
  std::unique_ptr<dragonet_speech, decltype(&dragonet_speech_free)> handle_{nullptr, dragonet_speech_free};
};

}  // namespace dragonet::api
