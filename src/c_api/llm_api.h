// Helpers for the C API's functions that use language models or JSON.
#pragma once

#include "base/json.h"
#include "base/record.h"
#include "c_api/frame_api.h"
#include "generate/language_model.h"

struct dragonet_llm {  // NOLINT(readability-identifier-naming): the C API's name.
  std::unique_ptr<dragonet::llm::LanguageModel> model;
  dragonet_program program;
  dragonet::TurnMutex mutex;
};

namespace dragonet::c_api {

// Copies as much of `result` as fits to the caller, and sets `count` to its whole length.
template <class Items>
Status give(const Result<Items>& result, typename Items::value_type* to, size_t capacity, size_t* count) {
  DGN_REQUIRE(count != nullptr && (to != nullptr || capacity == 0),
              "the pointer for the result or for its length is null");
  DGN_TRY(result);
  *count = result->size();
  std::copy_n(result->begin(), std::min(capacity, *count), to);
  return {};
}

inline Result<Tree> json_argument(const char* text, const char* name) {
  const size_t bytes = std::strlen(text);
  DGN_REQUIRE(bytes <= kMaxJsonBytes, name, " has ", bytes, " bytes, and the limit is ", kMaxJsonBytes);
  Result<Tree> tree = parse_json({text, bytes});
  return tree.ok() ? std::move(tree) : tree.error().within(name);
}

// Parses an argument that is a JSON object of a struct's fields. Null gives the defaults.
template <class Record>
Result<Record> record_argument(const char* text, const char* name) {
  DGN_LET(const Tree given, json_argument(text != nullptr ? text : "{}", name));
  Result<Record> record = parse<Record>(given);
  DGN_REQUIRE(record.ok(), name, ": ", record.error().message());
  return record;
}

inline Result<std::vector<image::Frame>> frames_of([[maybe_unused]] const dragonet_frame* photos, size_t count) {
  std::vector<image::Frame> frames;
#if defined(DRAGONET_IMAGE)
  for (size_t i = 0; i < count; ++i) {
    DGN_TRY(expect_struct(photos, "a photo"));
    DGN_LET(frames.emplace_back(), to_frame(&item(photos, i)));
  }
#endif
  DGN_REQUIRE(frames.size() == count, "this build of Dragonet has no code for photos; turn on DRAGONET_IMAGE");
  return frames;
}

// Waits until no other thread uses the model.
inline std::unique_lock<TurnMutex> turn_of(dragonet_llm& llm) {
  std::unique_lock lock(llm.mutex);
  if (llm.mutex.was_abandoned()) llm.model->abandon_reply();
  return lock;
}

}  // namespace dragonet::c_api
