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

// Reports a failed call. `what()` names the cause and how to fix it.
class Error : public std::runtime_error {
 public:
  explicit Error(dragonet_status status) : std::runtime_error(dragonet_last_error()), status_(status) {}
  dragonet_status status() const { return status_; }

 private:
  dragonet_status status_;
};

// Throws Error unless the status is DRAGONET_OK.
inline void check(dragonet_status status) {
  if (status != DRAGONET_OK) throw Error(status);
}

// Returns a zeroed struct of the C API with its struct_size set.
template <class Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

// Describes a tensor in the caller's memory.
struct Tensor : dragonet_tensor {
  Tensor() : dragonet_tensor(sized<dragonet_tensor>()) {}

  // Returns a copy that points to the memory of a vector, an array or a Buffer.
  template <class Container>
  Tensor over(Container& memory) const {
    Tensor tensor = *this;
    tensor.data = const_cast<void*>(static_cast<const void*>(std::data(memory)));
    tensor.bytes = std::size(memory) * sizeof *std::data(memory);
    return tensor;
  }

  // Returns the number of elements, or 0 if the size of an axis varies.
  size_t elements() const {
    size_t count = 1;
    for (int32_t axis = 0; axis < rank; ++axis) count *= shape[axis] > 0 ? static_cast<size_t>(shape[axis]) : 0;
    return count;
  }
};

// A view of a camera frame's or a photo's pixels. Set `rotation` and the other fields as needed.
struct Frame : dragonet_frame {
  // Describes pixels in one buffer.
  Frame(dragonet_pixel_format own_format, int32_t own_width, int32_t own_height, const dragonet_plane& pixels)
      : dragonet_frame(sized<dragonet_frame>()) {
    format = own_format;
    width = own_width;
    height = own_height;
    planes[0] = pixels;
  }

  // Describes the three planes of Android's YUV_420_888.
  Frame(int32_t own_width, int32_t own_height, const dragonet_plane& y, const dragonet_plane& u,
        const dragonet_plane& v)
      : Frame(DRAGONET_PIXELS_YUV420, own_width, own_height, y) {
    planes[1] = u;
    planes[2] = v;
  }
};

// Lists the targets that loading skipped or that have failed to run, each with the reason.
using Skipped = std::vector<std::pair<std::string, std::string>>;

// Returns a program's skipped targets.
inline Skipped skipped_of(const dragonet_program* program) {
  Skipped all;
  const char* target = nullptr;
  const char* reason = nullptr;
  while (dragonet_program_get_skipped(program, static_cast<int32_t>(all.size()), &target, &reason) != 0)
    all.emplace_back(target, reason);
  return all;
}

// Returns the target of the variant that runs.
inline std::string target_of(const dragonet_program* program) {
  auto info = sized<dragonet_program_info>();
  check(dragonet_program_get_info(program, &info));
  return info.target;
}

// A loaded .dgn file. Threads may share it.
class Program {
 public:
  // Loads a file.
  explicit Program(const std::string& path, const dragonet_load_options& options = sized<dragonet_load_options>()) {
    dragonet_program* loaded = nullptr;
    check(dragonet_program_load(path.c_str(), &options, &loaded));
    handle_.reset(loaded);
  }

  // Loads part of an open file, such as an APK's asset.
  Program(int fd, int64_t offset, int64_t bytes,
          const dragonet_load_options& options = sized<dragonet_load_options>()) {
    dragonet_program* loaded = nullptr;
    check(dragonet_program_load_fd(fd, offset, bytes, &options, &loaded));
    handle_.reset(loaded);
  }

  // Returns the handle for calls to the C API. The program still owns it.
  const dragonet_program* handle() const { return handle_.get(); }

  // Returns the program's target and its number of methods.
  dragonet_program_info info() const {
    auto info = sized<dragonet_program_info>();
    check(dragonet_program_get_info(handle(), &info));
    return info;
  }

  // Returns the targets that were skipped, each with the reason.
  Skipped skipped() const { return skipped_of(handle()); }

  // Returns where each operator runs.
  std::vector<dragonet_placement> placement() const {
    size_t count = 0;
    check(dragonet_program_get_placement(handle(), nullptr, 0, &count));
    std::vector<dragonet_placement> records(count, sized<dragonet_placement>());
    check(dragonet_program_get_placement(handle(), records.data(), records.size(), &count));
    return records;
  }

  // Returns the number of the method with this name.
  int32_t find_method(const std::string& name) const {
    int32_t method = 0;
    check(dragonet_program_find_method(handle(), name.c_str(), &method));
    return method;
  }

  // Returns a method's name and its numbers of inputs and outputs.
  dragonet_method_info method(int32_t method = 0) const {
    auto info = sized<dragonet_method_info>();
    check(dragonet_program_get_method(handle(), method, &info));
    return info;
  }

  // Describes an input, without memory. An axis whose size varies is -1.
  Tensor input(int32_t index, int32_t method = 0) const { return describe(dragonet_program_get_input, index, method); }
  // Describes an output in the same way.
  Tensor output(int32_t index, int32_t method = 0) const {
    return describe(dragonet_program_get_output, index, method);
  }

  // Describes an input with the shape that it has for this frame.
  Tensor input(const dragonet_frame& frame, int32_t index = 0, int32_t method = 0) const {
    Tensor tensor;
    check(dragonet_program_get_frame_input(handle(), method, index, &frame, &tensor));
    return tensor;
  }

  // Rotates, resizes, crops and normalises a frame into a vector, an array or a Buffer. Returns the input, which points
  // to that memory.
  template <class Container>
  Tensor prepare(const dragonet_frame& frame, Container& memory, int32_t index = 0, int32_t method = 0) const {
    static_assert(!std::is_const_v<std::remove_pointer_t<decltype(std::data(memory))>>, "the memory is written");
    Tensor tensor = Tensor().over(memory);
    check(dragonet_program_prepare_frame(handle(), method, index, &frame, &tensor));
    return tensor;
  }

  // Converts boxes of x1, y1, x2, y2 in place from the input's pixel coordinates to the frame's.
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

// Memory that the NPU can use without a copy. Pass it to Tensor::over.
class Buffer {
 public:
  // Allocates zeroed memory. It may outlive the program.
  Buffer(const Program& program, size_t bytes) : size_(bytes) {
    dragonet_buffer* created = nullptr;
    check(dragonet_buffer_create(program.handle(), bytes, &created));
    handle_.reset(created);
  }

  // These return the memory's address and its size in bytes.
  unsigned char* data() const { return static_cast<unsigned char*>(dragonet_buffer_data(handle_.get())); }
  size_t size() const { return size_; }

 private:
  std::unique_ptr<dragonet_buffer, decltype(&dragonet_buffer_free)> handle_{nullptr, dragonet_buffer_free};
  size_t size_;
};

// Holds the memory and the state for a sequence of runs. Calls from several threads take turns.
class Session {
 public:
  // Creates a session, which may outlive the program.
  explicit Session(const Program& program) {
    dragonet_session* created = nullptr;
    check(dragonet_session_create(program.handle(), &created));
    handle_.reset(created);
  }

  // Runs a method into the outputs' memory. Returns the outputs with the shapes that the run gave them.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, std::vector<Tensor> outputs, int32_t method = 0,
                          const dragonet_run_options& options = sized<dragonet_run_options>()) {
    check(dragonet_session_run(handle_.get(), method, inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                               &options));
    return outputs;
  }

  // Restores the state that the model had when it was compiled.
  void reset() { check(dragonet_session_reset(handle_.get())); }

  // Returns the steps of the last run, if it was profiled.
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
  // Receives each token's text, which is whole characters and may be empty. Returning false ends the reply.
  using Listener = std::function<bool(std::string_view)>;
  // Also receives the kind of the text: answer, thought, tool call or markup.
  using PieceListener = std::function<bool(dragonet_piece_kind, std::string_view)>;

  // Creates an empty conversation, which may outlive the program.
  explicit LanguageModel(const Program& program) {
    dragonet_llm* created = nullptr;
    check(dragonet_llm_create(program.handle(), &created));
    handle_.reset(created);
  }

  // These return the target that runs, and the targets that were skipped.
  std::string target() const { return target_of(dragonet_llm_get_program(handle_.get())); }
  Skipped skipped() const { return skipped_of(dragonet_llm_get_program(handle_.get())); }

  // Tokenizes a text or a chat, which is JSON as for dragonet_llm_tokenize_json.
  std::vector<int32_t> tokenize(const std::string& prompt_json) const {
    return collect<std::vector<int32_t>>(prompt_json.size(), [&](int32_t* to, size_t capacity, size_t* count) {
      return dragonet_llm_tokenize_json(handle_.get(), prompt_json.c_str(), to, capacity, count);
    });
  }

  // Converts tokens to text.
  std::string detokenize(const std::vector<int32_t>& tokens) const {
    return collect<std::string>(0, [&](char* to, size_t capacity, size_t* bytes) {
      return dragonet_llm_detokenize(handle_.get(), tokens.data(), tokens.size(), to, capacity, bytes);
    });
  }

  // Continues a prompt. `cancels` is polled often while the prompt is being computed. If either function throws, the
  // reply ends and the exception propagates.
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

  // Answers a chat, which is JSON as for `tokenize`. It works like `generate`, and the settings may also have
  // "tool_choice" and "when_full".
  dragonet_reply_info chat(const std::string& chat_json, const std::string& settings_json,
                           const PieceListener& listener, const std::function<bool()>& cancels = {}) {
    return reply(listener, cancels, [&](void* state, dragonet_reply_info* info) {
      return dragonet_llm_chat(handle_.get(), chat_json.c_str(), settings_json.c_str(), hear, ask, state, info);
    });
  }

  // Answers a chat with photos, to which parts such as {"type": "image", "image": 0} refer.
  dragonet_reply_info chat(const std::string& chat_json, const std::vector<dragonet_frame>& photos,
                           const std::string& settings_json, const PieceListener& listener,
                           const std::function<bool()>& cancels = {}) {
    return reply(listener, cancels, [&](void* state, dragonet_reply_info* info) {
      return dragonet_llm_chat_with_photos(handle_.get(), chat_json.c_str(), photos.data(), photos.size(),
                                           settings_json.c_str(), hear, ask, state, info);
    });
  }

  // Returns JSON with "answer", "thoughts", "tool_calls" and more. A listener must not call this, `messages` or `save`.
  std::string last_reply() {
    return collect<std::string>(0, [&](char* to, size_t capacity, size_t* bytes) {
      return dragonet_llm_last_reply(handle_.get(), to, capacity, bytes);
    });
  }

  // Returns a JSON list of the last chat's messages that were not dropped, followed by its reply.
  std::string messages() {
    return collect<std::string>(0, [&](char* to, size_t capacity, size_t* bytes) {
      return dragonet_llm_messages(handle_.get(), to, capacity, bytes);
    });
  }

  // Saves the KV cache and the messages to a file, atomically.
  void save(const std::string& path) { check(dragonet_llm_save(handle_.get(), path.c_str())); }

  // Returns an empty conversation that shares this one's weights.
  LanguageModel conversation() const { return opened(nullptr); }
  // Resumes the conversation that was saved to `path`, with this one's weights.
  LanguageModel conversation(const std::string& path) const { return opened(path.c_str()); }

 private:
  struct Callbacks {
    // This stores any exception, since none may pass through C.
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
  // Creates an embedder, which may outlive the program.
  explicit Embedder(const Program& program) {
    dragonet_embedder* created = nullptr;
    check(dragonet_embedder_create(program.handle(), &created));
    handle_.reset(created);
    check(dragonet_embedder_get_info(created, &info_));
  }

  // These return the target that runs, and the targets that were skipped.
  std::string target() const { return target_of(dragonet_embedder_get_program(handle_.get())); }
  Skipped skipped() const { return skipped_of(dragonet_embedder_get_program(handle_.get())); }

  // Returns the length of a vector.
  size_t width() const { return static_cast<size_t>(info_.width); }
  // Returns the number of tokens to which a longer text is truncated.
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
  std::string language;  // The language's code. It is empty if there has been no speech to detect it in.
  std::vector<Segment> segments;
  double duration = 0;
};

// Transcribes one recording at a time: `start`, `push` as often as samples come, and `finish`.
class SpeechModel {
 public:
  // Creates a transcriber, which may outlive the program.
  explicit SpeechModel(const Program& program) {
    dragonet_speech* created = nullptr;
    check(dragonet_speech_create(program.handle(), &created));
    handle_.reset(created);
  }

  // These return the target that runs, and the targets that were skipped.
  std::string target() const { return target_of(dragonet_speech_get_program(handle_.get())); }
  Skipped skipped() const { return skipped_of(dragonet_speech_get_program(handle_.get())); }

  // Returns the codes of the model's languages.
  std::vector<std::string> languages() const {
    std::vector<std::string> codes;
    while (const char* code = dragonet_speech_get_language(handle_.get(), codes.size())) codes.emplace_back(code);
    return codes;
  }

  // Begins a recording. If `language` is empty, it is detected.
  void start(int32_t sample_rate, int32_t channels = 1, const std::string& language = "",
             dragonet_speech_task task = DRAGONET_SPEECH_DEFAULT) {
    const dragonet_recording recording{sizeof recording, sample_rate, channels, language.c_str(), task, 0};
    check(dragonet_speech_start(handle_.get(), &recording));
  }

  // These take the next samples. The channels are interleaved, and `count` covers all of them.
  void push(const float* samples, size_t count) {
    check(dragonet_speech_push(handle_.get(), samples, DRAGONET_FLOAT32, count));
  }
  void push(const int16_t* samples, size_t count) {
    check(dragonet_speech_push(handle_.get(), samples, DRAGONET_INT16, count));
  }

  // Transcribes the remaining samples, and returns the whole transcript.
  Transcript finish() {
    check(dragonet_speech_finish(handle_.get()));
    return transcript();
  }

  // Stops the recording, from any thread. The transcript so far is kept.
  void stop() { dragonet_speech_stop(handle_.get()); }

  // Returns what has been transcribed so far. No other thread may push during the call.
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
