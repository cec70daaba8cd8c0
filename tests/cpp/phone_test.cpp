// Tests the calls that the runtime makes to a phone's libraries.
#include "phone.h"

#include <thread>

#include "backends/qnn/api/locate.h"
#include "backends/qnn/run/power.h"
#include "backends/qnn/run/shared_memory.h"
#include "eight_threads.h"

namespace dragonet::test {
namespace {

using namespace std::string_literals;

TEST_F(Phone, NamesItsSocOnAndroidAndOnLinux) {
  EXPECT_EQ(qnn::detect_soc(root_), "SM8650");
  for (const auto& [model, soc] : {std::pair("SM8750P\r", "SM8750"),
                                   {"SM8750-AB", "SM8750"},
                                   {"sxr2230p", "SXR2230P"},
                                   {"SM7325", "SM7325"},
                                   {"SM4450", "SM4450"}}) {
    write("vendor/build.prop", cat("#ro.soc.model=SM8350\nro.soc.model=", model, "\n"));
    EXPECT_EQ(qnn::detect_soc(root_), soc);
  }
  fs::remove(root_ / "vendor/build.prop");
  write("sys/devices/soc0/soc_id", "519\n");
  write("sys/devices/soc0/family", "Freescale i.MX\n");
  EXPECT_EQ(qnn::detect_soc(root_), "");
  write("sys/devices/soc0/family", "Snapdragon\n");
  write("sys/devices/soc0/machine", "KALAMA\n");
  EXPECT_EQ(qnn::detect_soc(root_), "SM8550");
  write("proc/device-tree/compatible", "qcom,qcs6490-rb3gen2\0qcom,qcm6490\0qcom,sc7280\0"s);
  EXPECT_EQ(qnn::detect_soc(root_), "QCM6490");
}

TEST_F(Phone, TakesTheVariantForItsSocAndSaysWhyNotTheOthers) {
  const auto program = must(load({{"SM8750"}, {"SM8650"}, {"SM8750:gpu"}}));
  EXPECT_EQ(program->variant().target, "SM8650");
  ASSERT_EQ(program->skipped().size(), 1);
  EXPECT_EQ(program->skipped()[0].reason, "it needs a v79 NPU with 8 MB of VTCM, but this SM8650 has a v75 with 8 MB");
  EXPECT_EQ(calls(), "load SM8650");
  EXPECT_EQ(must(load({{"SM8750"}, {"SM8750:gpu"}}))->variant().target, "SM8750:gpu");
  EXPECT_EQ(must(load({{"SM8650:gpu"}, {"SM8650"}}))->variant().target, "SM8650:gpu");
  EXPECT_EQ(must(load({{"SM8750:gpu"}, {"SM8650:gpu"}}))->variant().target, "SM8650:gpu");
}

TEST_F(Phone, PrefersItsOwnCodeThenCodeThatFitsThenPreparing) {
  write("vendor/build.prop", "ro.soc.model=SM8550");
  phone_.architecture = 73;
  EXPECT_EQ(must(load({{"SM8750", true}, {"SA8255"}, {"SM8550"}}))->variant().target, "SM8550");
  EXPECT_EQ(must(load({{"SM8750", true}, {"SA8255"}}))->variant().target, "SA8255");
  EXPECT_EQ(must(load({{"SM8650"}, {"SM8550:gpu"}, {"SM8750", true}}))->variant().target, "SM8750");
}

TEST_F(Phone, AsksTheLibraryAboutASocThatIsUnknown) {
  write("vendor/build.prop", "ro.soc.model=SM7735");
  phone_ = {.architecture = 73, .vtcm_megabytes = 2};
  EXPECT_TRUE(fails_with(load({{"SM8550"}}),
                         "needs a v73 NPU with 8 MB of VTCM, but this SM7735 has a v73 with 2 MB; add the target "
                         "v73-2mb (or v73-2mb-fp16, if it has fp16)"));
  for (const char* target : {"v73-2mb", "v73-2mb-fp16"}) must(run(*start({target})));
  EXPECT_EQ(must(load({{"SM8550", true}, {"SSG2115P"}}))->variant().target, "SSG2115P");
}

TEST_F(Phone, RefusesCodeFromANewerQnnBeforeTheLibrarySeesIt) {
  EXPECT_TRUE(
      fails_with(load({{"SM8650", false, "2.51.0"}}), "compiled with QNN 2.51.0, and this is the older 2.49.0"));
  EXPECT_EQ(calls(), "");
  must(load({{"SM8650", true, "2.51.0"}}));
  EXPECT_TRUE(calls().starts_with("create context"));
}

TEST_F(Phone, PreparesOnceForEachProgramAndNpu) {
  const std::string prepared =
      "create context; validate Reshape; create graph for 8 MB; add Reshape; finalize; save; free context";
  start({"SM8750", true});
  EXPECT_EQ(calls(), prepared);
  must(run(*start({"SM8750", true})));
  EXPECT_EQ(calls(), "load prepared; execute plain plain; free context");

  const fs::path entry = *fs::directory_iterator(settings_.cache_dir);
  std::fstream(entry, std::ios::in | std::ios::out).seekp(-1, std::ios::end) << 'x';
  start({"SM8750", true});
  EXPECT_EQ(calls(), prepared);
  start({"SM8750", true});
  EXPECT_EQ(calls(), "load prepared; free context");

  phone_.architecture = 81;
  start({"SM8750", true});
  EXPECT_EQ(calls(), prepared);
  operator_ = "Relu";
  start({"SM8750", true});
  EXPECT_TRUE(calls().starts_with("create context; validate Relu"));
  settings_.cache_dir = root_ / "vendor/build.prop/below";
  must(run(*start({"SM8750", true})));
}

TEST_F(Phone, BuildsForTheGpuAtItsPrecisionAndReloadsThat) {
  const Recipe hybrid{.target = "SM8650:gpu", .precision = qnn::GpuPrecision::kHybrid};
  settings_.options = {Performance::kBurst, Priority::kLow};
  must(run(*start(hybrid)));
  EXPECT_EQ(calls(),
            "create context priority 0; validate Reshape; create graph in precision 2; add Reshape; finalize; save; "
            "execute plain plain; free context");
  start(hybrid);
  EXPECT_EQ(calls(), "load prepared priority 0; finalize; free context");
  start({"SM8650:gpu"});
  EXPECT_NE(calls().find("in precision 1"), std::string::npos);
}

TEST_F(Phone, VotesForABurstByDefaultAndWithdrawsWhenIdle) {
  settings_.options = {};
  const auto session = start({"SM8650"});
  EXPECT_EQ(calls(), "load SM8650");
  for (int round = 0; round < 2; ++round) {
    must(run(*session));
    std::string seen = calls();
    for (int tries = 0; tries < 100 && !seen.ends_with("free voter"); ++tries) {
      std::this_thread::sleep_for(qnn::PowerVoter::kIdleTime / 3);
      if (const std::string more = calls(); !more.empty()) seen += "; " + more;
    }
    EXPECT_EQ(seen, "latency 100; poll 9999; vote 160; execute plain plain; poll 0; vote 32; free voter");
  }
}

TEST_F(Phone, VotesForEachPerformanceModesVoltageCorner) {
  using enum Performance;
  const auto session = start({"SM8650"});
  for (const auto& [performance, corner] : {std::pair(kBurst, 0xa0),
                                            {kSustained, 0x80},
                                            {kBalanced, 0x70},
                                            {kHighPerformance, 0x80},
                                            {kLowBalanced, 0x60},
                                            {kHighPowerSaver, 0x50},
                                            {kPowerSaver, 0x40},
                                            {kLowPowerSaver, 0x30},
                                            {kExtremePowerSaver, 0x10}}) {
    must(run(*session, {performance}));
    EXPECT_NE(calls().find(cat("vote ", corner, "; execute")), std::string::npos) << corner;
  }
  must(run(*session));
  EXPECT_EQ(calls(), "vote 32; free voter; execute plain plain");
}

TEST_F(Phone, PollsForAsLongAsAnyProgramWantsTo) {
  const auto first = start({"SM8650"});
  const auto second = start({"SM8650"});
  must(run(*first, {Performance::kSustained}));
  must(run(*second, {Performance::kHighPerformance}));
  must(run(*first, {Performance::kBalanced}));
  must(run(*second, {Performance::kBalanced}));
  // On a slow machine a vote may lapse in between, which only repeats some calls.
  int polling = 0;
  std::vector<std::string> seen;
  for (const std::scoped_lock lock(fake_qnn()->mutex); const std::string& call : phone_.calls) {
    polling += call == "poll 9999" ? 1 : 0;
    if (call == "poll 0" || call == "free voter") seen.push_back(call);
  }
  EXPECT_EQ(polling, 2);
  if (std::ranges::count(seen, "free voter") == 0) {
    EXPECT_EQ(seen, std::vector<std::string>{"poll 0"});
  }
}

TEST_F(Phone, StillRunsIfItsPowerVoteIsRefusedAndWarnsOnce) {
  phone_.failures["vote 160"] = {1000};
  settings_.options = {};
  const auto session = start({"SM8650"});
  testing::internal::CaptureStderr();
  for (int time = 0; time < 2; ++time) must(run(*session));
  EXPECT_TRUE(testing::internal::GetCapturedStderr().starts_with("dragonet: The NPU may be slow. Qualcomm's library"));
  EXPECT_TRUE(calls().ends_with("poll 0; vote 32; free voter; execute plain plain; execute plain plain"));
}

TEST_F(Phone, ReadsCodeInPlaceAtAnAssetsAlignmentAndCopiesItOnlyForALibraryThatRefuses) {
  std::vector<Bytes> constants;
  ProgramFile file{
      {.methods = {{"forward", {{"x", type_}}, {{"y", type_}}}}, .variants = {variant({"SM8650"}, constants)}}};
  file.constants = {must(Buffer::allocate(64)).bytes().slice(4, 8)};
  must(load_file(file));
  EXPECT_EQ(phone_.last_binary, file.constants[0].data());
  phone_.failures["load"] = {5000};
  must(load_file(file));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(phone_.last_binary) % 16, 0);
}

TEST_F(Phone, ChangesPriorityAndLogLevelForOneCall) {
  const auto session = start({"SM8650"});
  must(run(*session, {.priority = Priority::kHigh, .log_level = LogLevel::kWarning}));
  must(run(*session));
  must(run(*session));
  EXPECT_EQ(calls(),
            "load SM8650; log level 2; configure priority 200; execute plain plain; "
            "log level 1; configure priority 100; execute plain plain; execute plain plain");
}

TEST_F(Phone, ReloadsOnceAfterTheNpuRestarts) {
  phone_.has_rpcmem = true;
  const auto session = start({"SM8650"});
  must(run(*session));
  calls();
  phone_.failures["execute"] = {qnn::abi::kRestarted};
  must(run(*session));
  EXPECT_EQ(calls(), "forget; forget; free context; load SM8650; register; register; execute shared shared");
  phone_.failures["execute"].assign(2, qnn::abi::kRestarted);
  EXPECT_TRUE(fails_with(run(*session), "the NPU stopped answering"));
  must(run(*session));
}

TEST_F(Phone, ServesThreadsThatLoadVoteAndShareMemoryAtOnce) {
  phone_.has_rpcmem = true;
  const auto shared = start({"SM8650"});
  on_eight_threads([&] {
    must(run(*start({"SM8750", true}), {Performance::kBurst}));
    must(run(*must(Session::create(must(load({{"SM8650"}})))), {Performance::kBalanced}));
    must(run(*shared, {Performance::kSustained, Priority::kHigh}));
  });
}

TEST_F(Phone, RecoversWhicheverCallLearnsOfARestart) {
  for (const char* call : {"load", "configure", "vote 112"}) {
    phone_.failures[call] = {qnn::abi::kRestarted};
    must(run(*start({"SM8650"}), {Performance::kBalanced, Priority::kHigh}));
    EXPECT_TRUE(phone_.failures[call].empty()) << call;
  }
}

TEST_F(Phone, PreparesCodeThatTheLibraryRefusesAndThenStopsSharingWeights) {
  phone_.failures = {{"load", {5005, 5005}}, {"create context shared", {1000}}};
  EXPECT_TRUE(fails_with(load({{"SM8650"}}), "the NPU code is for another SoC or QNN version"));
  must(run(*start({.target = "SM8650", .online = true, .shares_weights = true})));
  EXPECT_TRUE(calls().starts_with("create context; validate"));
}

TEST_F(Phone, RegistersAnAddressOnceForGraphsOfAnySize) {
  phone_.has_rpcmem = true;
  const qnn::Library& library = *must(qnn::Library::open(qnn::Processor::kNpu, settings_));
  const Buffer buffer = *qnn::allocate_shared_memory(library, 256);
  qnn::Transit transit;
  for (const uint32_t bytes : {8, 256, 8, 256}) {
    std::array tensors = {qnn::abi::Tensor{.data = buffer.data(), .bytes = bytes}};
    EXPECT_TRUE(qnn::use_shared_memory(library, &phone_, tensors, transit));
    EXPECT_EQ(tensors[0].memory_kind, qnn::abi::MemoryKind::kRegistered);
  }
  EXPECT_EQ(calls(), "register; forget; register");
}

TEST_F(Phone, RegistersHundredsOfPartsOfABufferOnceForEachContext) {
  phone_.has_rpcmem = true;
  const qnn::Library& library = *must(qnn::Library::open(qnn::Processor::kNpu, settings_));
  constexpr size_t kParts = 300;
  const Buffer buffer = *qnn::allocate_shared_memory(library, 2 * kParts);
  qnn::Transit transit;
  for (void* context : std::array<void*, 4>{&root_, &phone_, &root_, &phone_}) {
    std::vector<qnn::abi::Tensor> tensors(kParts);
    for (size_t i = 0; i < kParts; ++i) tensors[i] = {.data = buffer.data() + i * 7 % kParts, .bytes = kParts};
    EXPECT_TRUE(qnn::use_shared_memory(library, context, tensors, transit));
  }
  EXPECT_EQ(phone_.calls, std::vector<std::string>(2 * kParts, "register"));
}

// The order and the options are those of Qualcomm's own client for language models.
TEST_F(Phone, LoadsShardsWithSharedWeightsAndMapsOnlyTheirOwnState) {
  phone_ = {.has_rpcmem = true, .notes_details = true};
  testing::internal::CaptureStderr();
  auto session = start_decoder();
  EXPECT_EQ(calls(),
            "load SM8650 starts 300 with room; find g0 #0; find g2 #0; "
            "load SM8650 joins #0 300 with room; find g1 #1; find g3 #1");
  // Each graph's input and output lie in the workspace, whose places depend on the boundary.
  const auto state_calls = [&] {
    std::erase_if(phone_.calls, [&](const std::string& call) {
      return call.ends_with(cat(" of ", session->program().workspace_bytes()));
    });
    return calls();
  };
  must(run(*session, {Performance::kBalanced}));
  EXPECT_EQ(state_calls(),
            "latency 100; vote 112; register #0 at 0 of 256; register #0 at 128 of 256; register #0 at 0 of 128; "
            "execute #0 shared shared; register #1 at 0 of 256; register #1 at 128 of 256; register #1 at 0 of 128; "
            "execute #1 shared shared");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(Phone, RegistersNothingMoreOnceEachGraphHasRun) {
  phone_ = {.has_rpcmem = true, .notes_details = true};
  auto session = start_decoder();
  for (const int method : {0, 1}) must(run(*session, {}, method));
  EXPECT_EQ(calls().find("forget"), std::string::npos);
  for (const int method : {0, 1}) {
    must(run(*session, {}, method));
    EXPECT_EQ(calls(), "execute #0 shared shared; execute #1 shared shared");
  }
  session.reset();
  EXPECT_TRUE(calls().ends_with("forget; free memory; free context #1; free context #0"));
}

TEST_F(Phone, ReservesNoIoMemoryOnAnNpuWithSeveralCores) {
  phone_ = {.cores = 2, .notes_details = true};
  start({"SM8650"});
  EXPECT_EQ(calls(), "load SM8650; find g0 #0; free context #0");
}

TEST_F(Phone, DeclaresTheNpusInputsAndOutputsAsHandles) {
  phone_.notes_details = true;
  start({"SM8750", true});
  EXPECT_NE(calls().find("create graph for 8 MB; handle t0; handle t1; add"), std::string::npos);
  start({"SM8750", true});
  EXPECT_TRUE(calls().starts_with("load prepared with room"));
  start({"SM8650:gpu"});
  EXPECT_NE(calls().find("plain t0; plain t1; add"), std::string::npos);
}

TEST_F(Phone, SaysOnceThatItCopiesTheCache) {
  for (const bool has_rpcmem : {false, true}) {
    phone_ = {.has_rpcmem = has_rpcmem, .registers_memory = false};
    testing::internal::CaptureStderr();
    const auto session = start_decoder();
    for (const int method : {0, 1, 0}) must(run(*session, {}, method));
    EXPECT_EQ(
        testing::internal::GetCapturedStderr(),
        cat("dragonet: Each run on the NPU will copy its tensors, a language model's whole cache included: ",
            has_rpcmem ? "the NPU cannot map them\n" : "there is no room in shared memory, or no libcdsprpc.so\n"));
  }
}

TEST_F(Phone, RegistersSharedMemoryOnceAndReleasesItBeforeFreeing) {
  phone_.has_rpcmem = true;
  auto session = start({"SM8650"});
  must(run(*session));
  must(run(*session));
  session.reset();
  EXPECT_EQ(calls(),
            "load SM8650; register; register; execute shared shared; execute shared shared; forget; forget; free "
            "memory; free context");
  phone_.registers_memory = false;
  session = start({"SM8650"});
  must(run(*session));
  must(run(*session));
  EXPECT_EQ(calls(), "load SM8650; register; register; execute plain plain; execute plain plain");
}

TEST_F(Phone, CountsSharedMemoryAgainstTheLimit) {
  phone_.has_rpcmem = true;
  settings_.max_memory = 1000;
  const auto program = must(load({{"SM8650"}}));
  const Buffer first = must(program->allocate(600));
  EXPECT_TRUE(fails_with(program->allocate(600), "the limit is 1000"));
}

TEST_F(Phone, ReadsTheCallersSharedBufferInPlaceAndGivesHandlesForTheRest) {
  phone_.has_rpcmem = true;
  type_.dtype = DType::kFloat16;
  auto session = start({"SM8650"});
  Buffer buffer = must(session->program().allocate(128));
  const TensorView x{type_, buffer.data() + 64};
  x.set(1, -3);
  EXPECT_TRUE(is_close(x, must(session->run(0, std::array{Input{x}}))[0].view(), 0));
  EXPECT_EQ(calls(), "load SM8650; register; register; execute shared shared");
  // An input in ordinary memory needs a larger transit buffer.
  must(run(*session));
  EXPECT_EQ(calls(), "forget; free memory; register; register; execute shared shared");
  session.reset();
  buffer = {};
  EXPECT_EQ(calls(), "free memory; forget; forget; forget; free memory; free context; free memory");
}

TEST_F(Phone, GivesShardsOneSpillBufferOfTheLargestSize) {
  start({.target = "SM8650", .spills = {100, 300, 0}});
  EXPECT_TRUE(calls().starts_with("load SM8650 starts 300; load SM8650 joins 300; load SM8650 joins 300; free"));
}

TEST_F(Phone, RegistersEachOpPackageOnceBeforeLoading) {
  settings_.op_packages = {
      {"libArm.so", "Provider", "CPU"}, {"libHexagon.so", "Provider", "HTP"}, {"libCl.so", "Provider", "GPU"}};
  start({"SM8650"});
  start({"SM8650"});
  EXPECT_EQ(calls(),
            "package libArm.so Provider CPU; package libHexagon.so Provider HTP; load SM8650; free context; load "
            "SM8650; free context");
}

TEST_F(Phone, FindsAnSdksSkels) {
  write("lib/hexagon-v85/unsigned/libQnnHtpV85Skel.so", "");
  unsetenv("ADSP_LIBRARY_PATH");
  must(qnn::expose_skel_beside((root_ / "lib/arm/libQnnHtp.so").string()));
  const std::string lib = root_ / "lib";
  EXPECT_TRUE(std::string(getenv("ADSP_LIBRARY_PATH")).starts_with(cat(lib, "/arm;", lib, "/hexagon-v85/unsigned;/")));
}

TEST(Skel, IsLookedForBesideTheLibrary) {
  unsetenv("ADSP_LIBRARY_PATH");
  EXPECT_FALSE(qnn::expose_skel_beside("/data/app/base.apk!/lib/arm64-v8a/libQnnHtp.so").ok());
  must(qnn::expose_skel_beside("/data/app/lib/arm64/libQnnHtp.so"));
  EXPECT_TRUE(std::string(getenv("ADSP_LIBRARY_PATH")).starts_with("/data/app/lib/arm64;/system/"));
  setenv("ADSP_LIBRARY_PATH", "/own", 1);
  for (int time = 0; time < 2; ++time) must(qnn::expose_skel_beside("/opt/libQnnHtp.so"));
  EXPECT_STREQ(getenv("ADSP_LIBRARY_PATH"), "/opt;/own");
  setenv("DSP_LIBRARY_PATH", "/newer", 1);
  must(qnn::expose_skel_beside("/opt/libQnnHtp.so"));
  EXPECT_STREQ(getenv("DSP_LIBRARY_PATH"), "/opt;/newer");
  unsetenv("DSP_LIBRARY_PATH");
}

TEST(OperatorList, RefusesReferencesBeyondItsTensorsAndConstants) {
  const std::vector<Bytes> constants = {must(Buffer::allocate(8)).bytes()};
  const qnn::TensorSpec tensor{qnn::Element::kFloat16, {4}};
  const auto with = [&](auto change) {
    qnn::GraphSpec spec{{tensor, tensor}, {{"Relu", {0}, {1}}}, {0}, {1}};
    change(spec);
    return qnn::validate(spec, constants);
  };
  EXPECT_TRUE(with([](auto& spec) { spec.tensors[0].constant = 0; }).ok());
  EXPECT_TRUE(fails_with(with([](auto& spec) { spec.operators[0].inputs = {2}; }), "a tensor that it lacks"));
  EXPECT_TRUE(fails_with(with([](auto& spec) { spec.outputs = {-1}; }), "a tensor that it lacks"));
  EXPECT_TRUE(
      fails_with(with([](auto& spec) { spec.tensors[0] = {qnn::Element::kInt32, {4}, 0}; }), "where 16 are needed"));
  EXPECT_TRUE(fails_with(with([](auto& spec) { spec.tensors[0].channels = {.scales = 0}; }), "where 16 are needed"));
  EXPECT_TRUE(fails_with(with([](auto& spec) { spec.tensors[0].channels = {.axis = 1, .scales = 0}; }), "no axis 1"));
  EXPECT_TRUE(fails_with(with([](auto& spec) { spec.operators[0].parameters = {{.tensor = 5}}; }), "out of range"));
}

}  // namespace
}  // namespace dragonet::test
