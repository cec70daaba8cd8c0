#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>

#include "dragonet/dragonet.hpp"
#include "eight_threads.h"

extern "C" dragonet_status run_from_c(const char* path, const float* x, float* y);

namespace dragonet::api {
namespace {

using Floats = std::vector<float>;

// Adds its [2, 3] input to a total that starts at 1, and gives the total. It has variants for SM8650 and the CPU.
constexpr const char* kStateful = TEST_FILES "v1/stateful.dgn";
// Gives twice the positive elements of a vector of up to 16.
constexpr const char* kPositives = TEST_FILES "v1/positives.dgn";
// Gives example::scale(x, 3.0) for 4 elements.
constexpr const char* kCustom = TEST_FILES "v1/custom.dgn";

std::string error_of(auto action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

#define EXPECT_ERROR(words, ...) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, error_of([&] { __VA_ARGS__; }))

class CApi : public testing::Test {
 protected:
  Floats run() {
    session_.run({program_.input(0).over(x_)}, {program_.output(0).over(y_)});
    return y_;
  }

  Program program_{kStateful};
  Session session_{program_};
  Floats x_ = {0, 1, 2, 3, 4, 5};
  Floats y_ = Floats(6);
};

TEST_F(CApi, RunsFromC) {
  ASSERT_EQ(run_from_c(kStateful, x_.data(), y_.data()), DRAGONET_OK) << dragonet_last_error();
  EXPECT_EQ(y_, (Floats{1, 2, 3, 4, 5, 6}));
}

TEST_F(CApi, KeepsRunningWhenItsFileIsTruncated) {
  const std::string path = testing::TempDir() + "truncated-" + std::to_string(getpid()) + ".dgn";
  std::ofstream(path) << std::ifstream(kStateful).rdbuf();
  const int fd = open(path.c_str(), O_RDWR);
  std::array<dragonet_program*, 2> programs{};
  ASSERT_EQ(dragonet_program_load(path.c_str(), nullptr, programs.data()), DRAGONET_OK);
  ASSERT_EQ(dragonet_program_load_fd(fd, 0, -1, nullptr, &programs[1]), DRAGONET_OK);
  ASSERT_EQ(ftruncate(fd, 0), 0);
  close(fd);
  unlink(path.c_str());
  for (dragonet_program* program : programs) {
    dragonet_session* session = nullptr;
    ASSERT_EQ(dragonet_session_create(program, &session), DRAGONET_OK);
    Floats y(6);
    const dragonet_tensor input = program_.input(0).over(x_);
    dragonet_tensor output = program_.output(0).over(y);
    EXPECT_EQ(dragonet_session_run(session, 0, &input, 1, &output, 1, nullptr), DRAGONET_OK);
    EXPECT_EQ(y, (Floats{1, 2, 3, 4, 5, 6}));
    dragonet_session_free(session);
    dragonet_program_free(program);
  }
}

TEST_F(CApi, DescribesTheProgramAndPrefersRealHardware) {
  EXPECT_STREQ(program_.info().target, "cpu");
  EXPECT_EQ(program_.info().emulated, 0);
  EXPECT_STREQ(program_.method(program_.find_method("forward")).name, "forward");
  EXPECT_STREQ(program_.input(0).name, "x");
  EXPECT_EQ(program_.output(0).bytes, 24);
}

TEST_F(CApi, SaysWhyItSkippedAVariant) {
  ASSERT_EQ(program_.skipped().size(), 1);
  EXPECT_EQ(program_.skipped()[0].first, "SM8650");
  EXPECT_NE(program_.skipped()[0].second, "");
}

TEST_F(CApi, ProfilesTheRunsThatAskForIt) {
  auto options = sized<dragonet_run_options>();
  options.profiling = DRAGONET_PROFILING_BASIC;
  auto at_load = sized<dragonet_load_options>();
  at_load.run_options = &options;
  Session session(Program(kStateful, at_load));
  session.run({program_.input(0).over(x_)}, {program_.output(0).over(y_)});
  const auto events = session.profile();
  ASSERT_FALSE(events.empty());
  EXPECT_STREQ(events[0].op, "add");
  EXPECT_STREQ(events[0].backend, "cpu");
  options.profiling = DRAGONET_PROFILING_OFF;
  session.run({program_.input(0).over(x_)}, {program_.output(0).over(y_)}, 0, options);
  EXPECT_TRUE(session.profile().empty());
  options.priority = 5;
  EXPECT_ERROR("default, low, normal, normal_high, high", Program(kStateful, at_load));
}

TEST_F(CApi, TakesTheOptionsOfItsFirstRelease) {
  dragonet_run_options options;
  std::memset(&options, 0xff, sizeof options);
  options.struct_size = 16;
  options.performance = DRAGONET_PERFORMANCE_BURST;
  session_.run({program_.input(0).over(x_)}, {program_.output(0).over(y_)}, 0, options);
  EXPECT_EQ(y_, (Floats{1, 2, 3, 4, 5, 6}));
  dragonet_load_options at_load;
  std::memset(&at_load, 0xff, sizeof at_load);
  std::memset(&at_load, 0, 48);
  at_load.struct_size = 48;
  EXPECT_STREQ(Program(kStateful, at_load).info().target, "cpu");
}

TEST_F(CApi, AllocatesOrdinaryMemoryWithoutSharedMemory) {
  Buffer zeros(program_, 24);
  session_.run({program_.input(0).over(zeros)}, {program_.output(0).over(y_)});
  EXPECT_EQ(y_, Floats(6, 1));
}

// tests/files/v1/llama.json has what `transformers` gives.
int32_t collect(void* state, const char* piece, size_t bytes) {
  static_cast<std::string*>(state)->append(piece, bytes);
  return 0;
}

TEST(CApiLlm, ChatsInWholeCharactersAndCanBeStopped) {
  dragonet_llm* created = nullptr;
  EXPECT_ERROR("not a language model", check(dragonet_llm_create(Program(kStateful).handle(), &created)));
  check(dragonet_llm_create(Program(TEST_FILES "v1/llama.dgn").handle(), &created));
  const std::unique_ptr<dragonet_llm, decltype(&dragonet_llm_free)> llm(created, dragonet_llm_free);
  const dragonet_message message{sizeof message, "user", "the dragon"};
  std::array<int32_t, 64> tokens{};
  size_t count = 0;
  check(dragonet_llm_tokenize_chat(llm.get(), &message, 1, tokens.data(), tokens.size(), &count));
  ASSERT_EQ(count, 38);

  std::string text;
  auto info = sized<dragonet_reply_info>();
  check(dragonet_llm_generate(llm.get(), tokens.data(), count, nullptr, collect, &text, &info));
  EXPECT_EQ(text, "\x05\u0664");
  EXPECT_EQ(info.stop_reason, DRAGONET_STOP_CONTEXT_FULL);
  const auto stop = [](void* /*state*/, const char* /*piece*/, size_t /*bytes*/) { return 1; };
  check(dragonet_llm_generate(llm.get(), tokens.data(), count, nullptr, stop, nullptr, &info));
  EXPECT_EQ(std::tuple(info.stop_reason, info.reused_tokens, info.new_tokens),
            std::tuple(DRAGONET_STOP_CANCELLED, 37, 1));
  EXPECT_EQ(info.passes, 1);

  auto sampling = sized<dragonet_sampling>();
  sampling.speculate = 3;
  EXPECT_ERROR("speculate",
               check(dragonet_llm_generate(llm.get(), tokens.data(), count, &sampling, stop, nullptr, &info)));
  // Fields beyond the structs of version 0.1.0 are neither read nor written.
  sampling.struct_size = offsetof(dragonet_sampling, speculate);
  info = {.struct_size = offsetof(dragonet_reply_info, passes), .passes = -1};
  check(dragonet_llm_generate(llm.get(), tokens.data(), count, &sampling, stop, nullptr, &info));
  EXPECT_EQ(std::tuple(info.new_tokens, info.passes), std::tuple(1, -1));

  const std::string_view sentence = "the na\u00efve \U0001f409";
  check(dragonet_llm_tokenize(llm.get(), sentence.data(), sentence.size(), tokens.data(), tokens.size(), &count));
  size_t bytes = 0;
  check(dragonet_llm_detokenize(llm.get(), &tokens[1], count - 1, nullptr, 0, &bytes));
  text.resize(bytes);
  check(dragonet_llm_detokenize(llm.get(), &tokens[1], count - 1, text.data(), text.size(), &bytes));
  EXPECT_EQ(text, sentence);
}

TEST(CApiLlm, TakesPromptsAndSettingsAsJson) {
  LanguageModel model{Program(TEST_FILES "v1/llama.dgn")};
  const std::string question = R"({"role": "user", "content": "the dragon"})";
  const std::vector<int32_t> prompt = model.tokenize(R"({"messages": [)" + question + "]}");
  ASSERT_EQ(prompt.size(), 38);
  const auto begun = model.tokenize(R"({"messages": [)" + question + R"(, {"role": "assistant", "content": "it"}]})");
  EXPECT_TRUE(model.detokenize(begun).ends_with("assistant\nit"));
  EXPECT_EQ(model.detokenize(model.tokenize(R"({"text": "a"})")), "<s>a");
  EXPECT_EQ(model.detokenize(model.tokenize(R"({"text": "a", "add_special_tokens": false})")), "a");
  EXPECT_ERROR("prompt: it is not JSON", model.tokenize("a"));
  EXPECT_ERROR("'tool' is unknown", model.tokenize(R"({"messages": [], "tool": []})"));

  std::string text;
  const auto keep = [&](std::string_view piece) { return text += piece, true; };
  EXPECT_EQ(model.generate(prompt, R"({"temperature": 0, "stop": ["\u0664"]})", keep).stop_reason,
            DRAGONET_STOP_STRING);
  EXPECT_EQ(text, "\x05");
  text.clear();
  model.generate({1}, R"({"json_schema": {"const": 17}})", keep);
  model.generate({1}, R"({"regex": "a{2}"})", keep);
  EXPECT_EQ(text, "17aa");
  EXPECT_ERROR("'min' is unknown", model.generate(prompt, R"({"min": 0})", keep));
  EXPECT_THROW(model.generate(prompt, "{}", [](std::string_view) -> bool { throw std::range_error(""); }),
               std::range_error);
}

TEST(CApiLlm, SavesAConversationAndTellsThoughtsFromTheAnswer) {
  const std::string chat = R"({"messages": [{"role": "system", "content": ""}, {"role": "user", "content": "a"}]})";
  const std::string path = testing::TempDir() + "c_api_conversation";
  LanguageModel talk = LanguageModel(Program(TEST_FILES "v1/llama.dgn")).conversation();
  std::array<std::string, 4> parts;
  const auto keep = [&](dragonet_piece_kind kind, std::string_view piece) { return parts.at(kind) += piece, true; };
  talk.chat(chat, R"({"regex": "<think>a</think>b", "when_full": "drop_oldest", "temperature": 0})", keep);
  EXPECT_EQ(parts, (std::array<std::string, 4>{"b", "a", "", "<think></think>"}));
  EXPECT_NE(talk.last_reply().find(R"("answer": "b", "thoughts": "a", "tool_calls": [])"), std::string::npos);
  talk.save(path);
  LanguageModel restored = talk.conversation(path);
  EXPECT_EQ(restored.target(), "cpu");
  EXPECT_TRUE(restored.skipped().empty());
  EXPECT_EQ(restored.messages(), talk.messages());
  const dragonet_reply_info info = restored.chat(chat, R"({"max_new_tokens": 1})", keep);
  EXPECT_EQ(info.reused_tokens, info.prompt_tokens - 1);
  std::remove(path.c_str());
  EXPECT_ERROR("cannot restore", talk.conversation(path));
  EXPECT_ERROR("give a chat with tools", talk.chat(chat, R"({"tool_choice": "required"})", keep));
  EXPECT_ERROR("no adapter 'a'", talk.chat(chat, R"({"adapter": "a"})", keep));
  EXPECT_ERROR("path is null", check(dragonet_llm_save(nullptr, nullptr)));
}

TEST(CApiLlm, IsCancelledWithinItsPrompt) {
  LanguageModel model{Program(TEST_FILES "v1/llama.dgn")};
  const auto prompt = model.tokenize(R"({"messages": [{"role": "user", "content": "the dragon"}]})");
  std::string text;
  const auto keep = [&](std::string_view piece) { return text += piece, true; };
  int asked = 0;
  const dragonet_reply_info info = model.generate(prompt, "{}", keep, [&] { return ++asked == 2; });
  EXPECT_EQ(std::tuple(info.stop_reason, info.new_tokens, asked), std::tuple(DRAGONET_STOP_CANCELLED, 0, 2));
  model.generate(prompt, R"({"temperature": 0})", keep);
  EXPECT_EQ(text, "\x05\u0664");
}

TEST(CApiLlm, ServesThreadsWithSeparateOrSharedConversations) {
  const Program program(TEST_FILES "v1/llama.dgn");
  const auto converse = [&] {
    dragonet_llm* created = nullptr;
    check(dragonet_llm_create(program.handle(), &created));
    return std::shared_ptr<dragonet_llm>(created, dragonet_llm_free);
  };
  const auto shared = converse();
  test::on_eight_threads([&] {
    for (const auto& llm : {converse(), shared}) {
      const dragonet_message message{sizeof message, "user", "the dragon"};
      std::array<int32_t, 64> tokens{};
      size_t count = 0;
      check(dragonet_llm_tokenize_chat(llm.get(), &message, 1, tokens.data(), tokens.size(), &count));
      std::string text;
      check(dragonet_llm_generate(llm.get(), tokens.data(), count, nullptr, collect, &text, nullptr));
      EXPECT_EQ(text, "\x05\u0664");
    }
  });
}

TEST(CApiBench, ReportsOnceAndNamesAWrongOption) {
  dragonet_bench* bench = nullptr;
  EXPECT_ERROR("rounds", check(dragonet_bench_create(R"({"rounds": 2})", &bench)));
  check(dragonet_bench_create(R"({"runs": 2, "seconds": 1000})", &bench));
  const Program program(kPositives);
  const char* json = nullptr;
  check(dragonet_bench_run(bench, program.handle(), &json));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, R"("runs": 2, "made_up_inputs": true)", json);
  EXPECT_ERROR("one program once", check(dragonet_bench_run(bench, program.handle(), &json)));
  dragonet_bench_free(bench);
}

TEST(CApiDialogue, ForgetsAQuestionThatIsCancelledBeforeItsFirstToken) {
  const Program program(TEST_FILES "v1/llama.dgn");
  dragonet_dialogue* dialogue = nullptr;
  dragonet_llm* llm = nullptr;
  check(dragonet_dialogue_create(nullptr, &dialogue));
  check(dragonet_llm_create(program.handle(), &llm));
  const auto show = [](void* /*state*/, dragonet_piece_kind /*kind*/, const char* /*text*/, size_t /*bytes*/) {
    return 0;
  };
  const auto reply = [&](dragonet_cancel_callback cancels) {
    const char* json = nullptr;
    check(dragonet_dialogue_ask(dialogue, "a", nullptr, 0));
    check(dragonet_dialogue_reply(dialogue, llm, R"({"settings": {"max_new_tokens": 1, "when_full": "drop_oldest"}})",
                                  show, cancels, nullptr, &json));
    return std::string(json);
  };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "cancelled", reply([](void* /*state*/) { return 1; }));
  // The context has no room for two turns, so the first would be dropped here if the dialogue still had it.
  EXPECT_PRED_FORMAT2(testing::IsSubstring, R"("dropped_messages": 0)", reply(nullptr));
  dragonet_llm_free(llm);
  dragonet_dialogue_free(dialogue);
}

TEST(CApiDialogue, RollsBackAFailedTurnAndKeepsItsHistoryForAnotherModel) {
  const Program program(TEST_FILES "v1/llama.dgn");
  dragonet_dialogue* dialogue = nullptr;
  check(dragonet_dialogue_create(nullptr, &dialogue));
  std::string shown;
  const auto reply = [&](const char* options) {
    dragonet_llm* created = nullptr;
    check(dragonet_llm_create(program.handle(), &created));
    const std::unique_ptr<dragonet_llm, decltype(&dragonet_llm_free)> llm(created, dragonet_llm_free);
    const auto show = [](void* state, dragonet_piece_kind /*kind*/, const char* text, size_t bytes) {
      static_cast<std::string*>(state)->append(text, bytes);
      return 0;
    };
    const char* json = nullptr;
    check(dragonet_dialogue_reply(dialogue, llm.get(), options, show, nullptr, &shown, &json));
    return std::string(json);
  };
  check(dragonet_dialogue_ask(dialogue, "a", nullptr, 0));
  EXPECT_ERROR("max_new_tokens", reply(R"({"settings": {"max_new_tokens": -1}})"));
  EXPECT_ERROR("nothing to reply to", reply(nullptr));
  check(dragonet_dialogue_ask(dialogue, "a", nullptr, 0));
  reply(R"({"begin": "\u001b", "settings": {"max_new_tokens": 0}})");
  EXPECT_EQ(shown, "\\x1b");
  check(dragonet_dialogue_ask(dialogue, "a", nullptr, 0));
  // The context has no room for both turns, so dropping the first shows that the dialogue still had it.
  EXPECT_PRED_FORMAT2(testing::IsSubstring, R"("dropped_messages": 2)",
                      reply(R"({"settings": {"max_new_tokens": 0, "when_full": "drop_oldest"}})"));
  dragonet_dialogue_free(dialogue);
}

TEST_F(CApi, LosesNoCallOfThreadsThatShareASession) {
  test::on_eight_threads([&] {
    Floats y(6);
    session_.run({program_.input(0).over(x_)}, {program_.output(0).over(y)});
  });
  EXPECT_EQ(run(), (Floats{1, 10, 19, 28, 37, 46}));
}

TEST_F(CApi, EnforcesTheMemoryAndLoopLimits) {
  auto options = sized<dragonet_load_options>();
  options.max_memory = 10;
  EXPECT_ERROR("the limit is 10", Session(Program(kStateful, options)));
  options.max_memory = 0;
  options.max_loop_rounds = 3;
  const Program loop(TEST_FILES "v1/loop.dgn", options);
  Floats x(3, 1e9F);
  std::vector<int64_t> steps(1);
  EXPECT_ERROR("not ended after 3 rounds",
               Session(loop).run({loop.input(0).over(x)}, {loop.output(0).over(steps), loop.output(1).over(y_)}));
}

TEST_F(CApi, KeepsStateUntilReset) {
  run();
  EXPECT_EQ(run(), (Floats{1, 3, 5, 7, 9, 11}));
  session_.reset();
  EXPECT_EQ(run(), (Floats{1, 2, 3, 4, 5, 6}));
}

TEST_F(CApi, ReadsStridedInputs) {
  const std::array<int64_t, 2> column_major = {1, 2};
  Tensor input = program_.input(0).over(x_);
  input.strides = column_major.data();
  session_.run({input}, {program_.output(0).over(y_)});
  EXPECT_EQ(y_, (Floats{1, 3, 5, 2, 4, 6}));
}

TEST_F(CApi, NamesWhatIsWrongAndLeavesTheStateAlone) {
  const Tensor input = program_.input(0).over(x_);
  const Tensor output = program_.output(0).over(y_);
  Floats small(5);
  Tensor other = input;
  other.shape[0] = 1;
  EXPECT_ERROR("has shape [1, 3]", session_.run({other}, {output}));
  other = input;
  other.dtype = DRAGONET_INT32;
  EXPECT_ERROR("has dtype int32", session_.run({other}, {output}));
  other.dtype = 99;
  EXPECT_ERROR("out of range", session_.run({other}, {output}));
  other.struct_size = 0;
  EXPECT_ERROR("struct_size", session_.run({other}, {output}));
  EXPECT_ERROR("has 20 bytes", session_.run({input.over(small)}, {output}));
  EXPECT_ERROR("needs 24 bytes", session_.run({input}, {output.over(small)}));
  EXPECT_ERROR("but was given 2", session_.run({input, input}, {output}));
  EXPECT_ERROR("no method 1", session_.run({input}, {output}, 1));
  EXPECT_ERROR("no method 'backward'", program_.find_method("backward"));
  EXPECT_ERROR("No such file", Program("missing.dgn"));
  EXPECT_EQ(dragonet_session_run(nullptr, 0, nullptr, 0, nullptr, 0, nullptr), DRAGONET_INVALID_ARGUMENT);
  EXPECT_EQ(run(), (Floats{1, 2, 3, 4, 5, 6}));
}

TEST_F(CApi, ANamedTargetIsStrict) {
  auto options = sized<dragonet_load_options>();
  options.target = "SM8650";
  options.qnn_path = TEST_FILES;
  EXPECT_ERROR("libQnnHtp.so is not in", Program(kStateful, options));
  options.target = "SM8750";
  EXPECT_ERROR("it has SM8650, cpu", Program(kStateful, options));
}

TEST_F(CApi, LoadsFromMemoryWithAnyAlignment) {
  std::ifstream file(kStateful, std::ios::binary);
  const std::string bytes = " " + std::string(std::istreambuf_iterator<char>(file), {});
  dragonet_program* program = nullptr;
  EXPECT_EQ(dragonet_program_load_memory(&bytes[1], bytes.size() - 2, nullptr, &program), DRAGONET_INVALID_FILE);
  EXPECT_EQ(dragonet_program_load_memory(&bytes[1], bytes.size() - 1, nullptr, &program), DRAGONET_OK);
  dragonet_program_free(program);
}

// An APK aligns its assets to 4 bytes, or not at all.
TEST_F(CApi, LoadsFromAPartOfAFile) {
  for (const char* name : {"convnet", "quantized", "transformer", "half"}) {
    const std::string path = std::string(TEST_FILES "v1/") + name + ".dgn";
    const auto result_of = [](const Program& program) {
      Floats x(program.input(0).elements(), 0.5F);
      Floats y(program.output(0).elements());
      Session(program).run({program.input(0).over(x)}, {program.output(0).over(y)});
      return y;
    };
    std::ifstream file(path, std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    for (const int64_t offset : {0, 4100, 70001}) {
      const std::string whole = std::string(offset, 'a') + bytes + "after";
      std::FILE* archive = std::tmpfile();
      ASSERT_EQ(write(fileno(archive), whole.data(), whole.size()), whole.size());
      const Program program(fileno(archive), offset, std::ssize(bytes));
      EXPECT_ERROR("reach outside the file", Program(fileno(archive), offset, std::ssize(bytes) + 6));
      std::fclose(archive);
      EXPECT_EQ(result_of(program), result_of(Program(path)));
    }
  }
}

TEST_F(CApi, ChoosesAmongOneBackendsVariantsAndSaysWhereOperatorsRun) {
  auto options = sized<dragonet_load_options>();
  options.backend = "cpu";
  const Program program(kStateful, options);
  EXPECT_TRUE(program.skipped().empty());
  EXPECT_STREQ(program.placement().at(0).op, "add");
  EXPECT_STREQ(program.placement().at(0).backend, "cpu");
  options.backend = "gpu";
  EXPECT_ERROR("backend 'gpu'; it was compiled for SM8650, cpu", Program(kStateful, options));
  options.self_test = DRAGONET_SELF_TEST_NEVER + 1;
  EXPECT_ERROR("they are once, always, never", Program(kStateful, options));
}

TEST_F(CApi, AsksForTheMemoryOfAnOutputOnceItsSizeIsKnown) {
  const Program program(kPositives);
  Tensor input;
  check(dragonet_program_get_example(program.handle(), 0, 0, &input));
  ASSERT_EQ(input.bytes, 32);
  x_ = {-1, 2, -3, 4, 5, 0, 0, 0};
  input.data = x_.data();
  auto options = sized<dragonet_run_options>();
  options.allocate_state = &y_;
  options.allocate = [](void* state, size_t /*index*/, const dragonet_tensor* output) -> void* {
    return (*static_cast<Floats*>(state) = Floats(output->shape[0])).data();
  };
  Session(program).run({input}, {program.output(0)}, 0, options);
  EXPECT_EQ(y_, (Floats{4, 8, 10}));
}

TEST_F(CApi, GivesTheShapeOfAnOutputThatVaries) {
  const Program program(kPositives);
  x_ = {-1, 2, -3, 4, 5};
  Tensor input = program.input(0).over(x_);
  EXPECT_EQ(input.shape[0], -1);
  input.shape[0] = 5;
  EXPECT_EQ(Session(program).run({input}, {program.output(0).over(y_)})[0].elements(), 3);
  EXPECT_EQ(y_, (Floats{4, 8, 10, 0, 0, 0}));
}

const char* scale(void* /*state*/, const dragonet_tensor* inputs, size_t /*count*/, const dragonet_tensor* outputs,
                  size_t /*results*/) {
  const auto factor = static_cast<float>(*static_cast<const double*>(inputs[1].data));
  for (int64_t i = 0; i < inputs[0].shape[0]; ++i)
    static_cast<float*>(outputs[0].data)[i] = static_cast<const float*>(inputs[0].data)[i] * factor;
  return nullptr;
}

TEST_F(CApi, RunsARegisteredKernel) {
  EXPECT_ERROR("example::scale has no kernel", Program{kCustom});
  const dragonet_kernel kernel{sizeof kernel, "example::scale", scale};
  check(dragonet_register_kernel(&kernel));
  const Program program(kCustom);
  Session(program).run({program.input(0).over(x_)}, {program.output(0).over(y_)});
  EXPECT_EQ(y_, (Floats{0, 3, 6, 9, 0, 0}));
}

}  // namespace
}  // namespace dragonet::api
