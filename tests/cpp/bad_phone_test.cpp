// Tests phones that miscompute, fail, crash or are unknown. The caller still gets a right result, and is told why.
#include <sys/wait.h>
#include <unistd.h>

#include "backends/qnn/api/socs.h"
#include "phone.h"
#include "runtime/probe.h"

namespace dragonet::test {
namespace {

class BadPhone : public Phone {
 protected:
  // Sets the probe of a graph that copies its input, as the fake library's graphs do.
  void give_probe() {
    const Tensor x = must(Tensor::allocate(type_));
    probe_ = {1, {{0.5, 1}}, {{0, 1, 1.0 / 256}}};
    fill_with_noise(x.view(), probe_.inputs[0], 0);
    for (const double sum : probe_sums(x.view())) probe_.expected[0].sums.push_back(static_cast<int32_t>(sum * 256));
  }

  // A library is started once for each path, so another version needs a copy.
  void use_fresh_library() {
    const fs::path folder = root_ / cat("copy", copies_++);
    fs::create_directory(folder);
    for (const char* name : {"libQnnHtp.so", "libQnnGpu.so"}) fs::copy_file(FAKE_QNN, folder / name);
    settings_.qnn_path = folder;
  }

  bool has_called(std::string_view call) { return calls().find(call) != std::string::npos; }
  bool tests_itself(const Recipe& recipe) {
    calls();
    must(load({recipe}));
    return has_called("execute");
  }

  // Loads the program in a child process in which `call` crashes. Returns whether the child reached that call.
  bool dies_of(const char* call, const Recipe& recipe) {
    use_fresh_library();
    const pid_t child = fork();
    if (child == 0) {
      phone_.failures[call] = {FakePhone::kCrash};
      std::ignore = load({recipe});
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return status != 0;
  }

  int copies_ = 0;
};

TEST(Probe, HasTheNoiseAndTheSumsThatFilesDependOn) {
  EXPECT_EQ(scrambled(0), 0xe220a8397b1dcdafU);
  const Tensor x = must(Tensor::allocate({DType::kFloat32, {100}}));
  fill_with_noise(x.view(), {0, 1024}, 1);
  EXPECT_EQ(join(probe_sums(x.view()), " "),
            "2215 -153 953 982 954 -2294 -1435 907 -1448 1242 1722 968 -1905 -172 871 829");
}

TEST_F(BadPhone, TestsItselfOnceForEachFileDeviceDriverAndVersionOfQnn) {
  give_probe();
  for (const Recipe& recipe : {Recipe{"SM8650"}, Recipe{"SM8650:gpu"}}) {
    EXPECT_TRUE(tests_itself(recipe));
    EXPECT_FALSE(tests_itself(recipe));
  }
  EXPECT_TRUE(tests_itself({"SM8650", false, "2.48.0"}));
  phone_.gpu_driver = "another";
  EXPECT_TRUE(tests_itself({"SM8650:gpu"}));
  EXPECT_FALSE(tests_itself({"SM8650"}));
  write("vendor/build.prop", "ro.soc.model=SM8650\nro.vendor.build.fingerprint=maker/phone:16/2\n");
  EXPECT_TRUE(tests_itself({"SM8650"}));
  write("vendor/build.prop", "ro.soc.model=QCS8275\nro.vendor.build.fingerprint=maker/phone:16/2\n");
  EXPECT_TRUE(tests_itself({"SM8650"}));
  phone_.build_id = "v2.50.0.1";
  use_fresh_library();
  EXPECT_TRUE(tests_itself({"SM8650"}));
  for (const auto& entry : fs::directory_iterator(settings_.cache_dir)) std::ofstream(entry.path()) << "pas";
  EXPECT_TRUE(tests_itself({"SM8650"}));
  settings_.self_test = SelfTest::kAlways;
  EXPECT_TRUE(tests_itself({"SM8650"}));
  settings_.self_test = SelfTest::kNever;
  settings_.cache_dir = "";
  EXPECT_FALSE(tests_itself({"SM8650"}));
}

TEST_F(BadPhone, SkipsAVariantThatIsWrongAndRemembersThat) {
  give_probe();
  phone_.miscomputes = true;
  EXPECT_TRUE(
      fails_with(load({{"SM8650"}}),
                 "its self-test failed: 'forward' gave a wrong result on SM8650's NPU (v75, 8 MB), QNN 2.49.0"));
  phone_.miscomputes = false;
  calls();
  EXPECT_TRUE(fails_with(load({{"SM8650"}}), "its self-test failed"));
  EXPECT_FALSE(has_called("execute"));
  settings_.self_test = SelfTest::kAlways;
  must(load({{"SM8650"}}));
  settings_.self_test = SelfTest::kOnce;
  must(load({{"SM8650"}}));
}

TEST_F(BadPhone, SkipsAVariantWhoseSelfTestCannotRunAndTriesItAgainNextTime) {
  give_probe();
  phone_ = {.failures = {{"execute", {1010}}}, .has_rpcmem = true};
  testing::internal::CaptureStderr();
  const auto program = must(load({{"SM8650"}, {"SM8650:gpu"}}));
  const std::string reason =
      "its self-test could not run: Qualcomm's library could not run the program: the NPU is "
      "busy or out of resources (QNN error 1010)";
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            cat("dragonet: Using SM8650:gpu in place of SM8650: ", reason, "\n"));
  EXPECT_EQ(program->skipped().at(0).reason, reason);
  EXPECT_EQ(must(load({{"SM8650"}, {"SM8650:gpu"}}))->variant().target, "SM8650");
}

TEST_F(BadPhone, RefusesAProbeThatDoesNotFitItsPlan) {
  for (const auto change : std::array<void (*)(schema::Probe&), 5>{
           [](schema::Probe& own) { own.steps = 2; }, [](schema::Probe& own) { own.inputs.clear(); },
           [](schema::Probe& own) { own.expected[0].slot = 9; }, [](schema::Probe& own) { own.expected[0].step = 1; },
           [](schema::Probe& own) { own.expected[0].sums.pop_back(); }}) {
    give_probe();
    change(probe_);
    EXPECT_TRUE(fails_with(load({{"SM8650"}}), "a probe does not fit its plan"));
  }
}

TEST_F(BadPhone, LogsNothingForOtherSocsVariantsOrIfLoggingIsOff) {
  use_fresh_library();
  testing::internal::CaptureStderr();
  must(load({{"SM8750"}, {"SM8650"}}));
  settings_.options.log_level = LogLevel::kOff;
  must(load({{"SM8750"}, {"SM8750:gpu"}}));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(BadPhone, FailsOverToTheNextVariantOnceARunFails) {
  const auto program = must(load({{"SM8750"}, {"SM8650"}, {"SM8650:gpu"}}));
  const auto session = must(Session::create(program));
  const auto other = must(Session::create(program));
  must(run(*session));
  phone_.failures["execute"] = {1011, 1011};
  calls();
  testing::internal::CaptureStderr();
  EXPECT_TRUE(fails_with(run(*session), "stopped answering for good"));
  must(run(*session));
  phone_.failures["load SM8650"] = {1011};
  must(run(*other));
  EXPECT_NE(testing::internal::GetCapturedStderr().find("Using SM8650:gpu in place of SM8650: it failed to run"),
            std::string::npos);
  EXPECT_TRUE(calls().starts_with("free context; create context"));
  const Program& now = program->current();
  EXPECT_EQ(now.variant().target, "SM8650:gpu");
  EXPECT_EQ(join(now.skipped(), " ", [](const auto& own) { return own.target; }), "SM8750 SM8650");
  const auto later = must(Session::create(program));
  for (const Session* own : {session.get(), other.get(), later.get()}) EXPECT_EQ(&own->running(), &now);
}

TEST_F(BadPhone, NeverLeavesTheNpuIfTheAppRequiresIt) {
  backend_ = "npu";
  EXPECT_TRUE(fails_with(load({{"SM8750"}, {"SM8750:gpu"}}), "it needs a v79 NPU"));
  const auto session = must(Session::create(must(load({{"SM8650"}, {"SM8650:gpu"}}))));
  phone_.failures["execute"] = {1010};
  EXPECT_TRUE(fails_with(run(*session), "the NPU is busy"));
  must(run(*session));
  EXPECT_EQ(session->running().variant().target, "SM8650");
}

TEST_F(BadPhone, KeepsItsVariantIfOnlyAnOptionIsRefused) {
  const auto session = must(Session::create(must(load({{"SM8650"}, {"SM8650:gpu"}}))));
  phone_.failures["configure"] = {1000};
  EXPECT_TRUE(fails_with(run(*session, {.priority = Priority::kHigh}), "change the priority"));
  phone_.failures["execute"] = {1000};
  EXPECT_TRUE(fails_with(run(*session, {.profiling = Profiling::kDetailed}), "lacks a feature"));
  EXPECT_EQ(session->running().variant().target, "SM8650");
}

TEST_F(BadPhone, StopsPreparingOrTestingWhatHasCrashedTwice) {
  EXPECT_TRUE(dies_of("finalize", {"SM8750", true}));
  // One crash may be the user's doing, so a success resets the count.
  must(load({{"SM8750", true}}));
  EXPECT_TRUE(dies_of("load prepared", {"SM8750", true}));
  EXPECT_TRUE(dies_of("finalize", {"SM8750", true}));
  EXPECT_FALSE(dies_of("finalize", {"SM8750", true}));
  const auto refusal = load({{"SM8750", true}});
  ASSERT_TRUE(fails_with(refusal, "the process died twice while preparing it; to try again, delete /"));
  const std::string& message = refusal.error().message();
  fs::remove(message.substr(message.find('/')));
  must(load({{"SM8750", true}}));

  give_probe();
  for (const bool dies : {true, true, false}) EXPECT_EQ(dies_of("execute", {"SM8650"}), dies);
  EXPECT_TRUE(fails_with(load({{"SM8650"}}), "died twice while running its self-test"));
}

TEST_F(BadPhone, DropsCachedCodeThatFailsToRunOrIsForAnotherDriver) {
  start({"SM8650:gpu"});
  const auto session = start({"SM8650:gpu"});
  EXPECT_TRUE(has_called("load prepared"));
  phone_.failures["execute"] = {1100};
  EXPECT_FALSE(run(*session).ok());
  EXPECT_TRUE(fs::is_empty(settings_.cache_dir));
  must(run(*session));
  EXPECT_TRUE(has_called("create context"));
  phone_.gpu_driver = "another";
  start({"SM8650:gpu"});
  EXPECT_TRUE(has_called("create context"));
}

TEST_F(BadPhone, RefusesFp16CodeOnAnNpuWithoutFp16) {
  write("vendor/build.prop", "ro.soc.model=SM8735");
  phone_.architecture = 73;
  for (const bool online : {false, true}) {
    EXPECT_TRUE(fails_with(load({{"SM8550", online}}), "fp16, which the NPU of this SM8735 lacks; compile for SM8735"));
  }
  EXPECT_EQ(calls(), "");
  // An older Android does not name the SoC, but QNN has its number.
  write("vendor/build.prop", "ro.soc.model=LAHAINA");
  phone_ = {.architecture = 68, .vtcm_megabytes = 0, .soc_id = 30};
  EXPECT_TRUE(fails_with(load({{"SM8350"}}), "fp16, which the NPU of this SM8350 lacks"));

  type_.dtype = DType::kInt32;
  element_ = qnn::Element::kInt32;
  must(load({{"SM8350"}}));
  write("vendor/build.prop", "ro.soc.model=SM8735");
  phone_ = {.architecture = 73};
  EXPECT_TRUE(
      fails_with(load({{"SM8550"}}), "it needs an NPU with fp16, which this SM8735 lacks; add the target SM8735"));
  EXPECT_EQ(must(load({{"SM8550"}, {"SM7635"}}))->variant().target, "SM7635");
  must(load({{"SM8550", true}}));
  EXPECT_TRUE(has_called("create context"));
}

TEST_F(BadPhone, NamesTheStubAndTheSkelThatQnnLacks) {
  write("vendor/build.prop", "ro.soc.model=SM8975");
  phone_ = {.architecture = 85, .vtcm_megabytes = 12, .failures = {{"device", {14001, 14001, 14002}}}};
  use_fresh_library();
  EXPECT_TRUE(
      fails_with(load({{"SM8975"}}), "needs libQnnHtpV85Stub.so and libQnnHtpV85Skel.so, which the QNN 2.49.0"));
  write("copy0/libQnnHtpV85Stub.so", "");
  EXPECT_TRUE(fails_with(load({{"SM8975"}}), "this v85 NPU needs libQnnHtpV85Skel.so, which"));
  write("hexagon-v85/unsigned/libQnnHtpV85Skel.so", "");
  EXPECT_TRUE(fails_with(load({{"SM8975"}}), "the NPU is not available to this process"));
}

TEST_F(BadPhone, NamesAnNpuThatIsNewerThanTheTableWithQnnsNumber) {
  write("vendor/build.prop", "ro.soc.model=SM9999");
  phone_ = {.architecture = 89, .soc_id = 120};
  EXPECT_TRUE(fails_with(load({{"SM8950"}}), "add the target v89-8mb-id120 (or v89-8mb-fp16-id120, if"));
  must(run(*start({"v89-8mb-fp16-id120"})));
  for (const char* name : {"v89-8mb", "v73", "v73-0mb", "v73-2mb-", "v73-2mb-id", "v7-2mb-id1", "v73-9999mb", "v"})
    EXPECT_EQ(qnn::find_soc(name), nullptr) << name;
  EXPECT_EQ(qnn::find_soc("V73-02MB"), qnn::find_soc("v73-2mb"));
  EXPECT_EQ(qnn::find_soc("v73-8mb")->id, qnn::find_soc("SM8735")->id);
}

TEST_F(BadPhone, TakesANewerQnnIfItsInterfacesAndTheSelfTestAllow) {
  give_probe();
  const auto load_with = [&](const FakePhone& phone) {
    phone_ = phone;
    use_fresh_library();
    return load({{"SM8650", false, "2.51.0"}});
  };
  must(load_with({.build_id = "v2.52.0.1"}));
  must(load_with({.build_id = "v3.0.0.1"}));
  EXPECT_TRUE(fails_with(load_with({.build_id = "v2.53.0.1", .miscomputes = true}), "its self-test failed"));
  EXPECT_TRUE(fails_with(load_with({.build_id = "v2.60.0.1", .htp_interface = 6}), "QNN's interface 2 and HTP's 6"));
  EXPECT_TRUE(fails_with(load_with({.build_id = "v3.0.0.1", .core_interface = 3}), "upgrade Dragonet"));
  EXPECT_TRUE(fails_with(load_with({.build_id = "v2.46.0.1"}), "supports QNN 2.47 and later"));
}

}  // namespace
}  // namespace dragonet::test
