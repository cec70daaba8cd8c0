// The tests' view of fake_qnn.cpp, which fakes the QNN calls that Qualcomm's libraries refuse without a phone.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "backends/qnn/api/abi.h"

struct FakePhone {
  static constexpr uint64_t kCrash = UINT64_MAX;  // In `failures`, this code ends the process.

  uint32_t architecture = 75, vtcm_megabytes = 8, cores = 1;
  const char* build_id = "v2.49.0.1";
  uint32_t soc_id = 0, core_interface = 2, htp_interface = 5;
  const char* gpu_driver = "OpenCL 3.0 QUALCOMM build: 0762.1";
  bool miscomputes = false;                               // Flips the sign of each output's last element.
  const void* last_binary = nullptr;                      // The address of the last context binary loaded.
  std::map<std::string, std::vector<uint64_t>> failures;  // Maps a call's prefix to its next error codes.
  bool has_rpcmem = false, registers_memory = true;
  std::vector<std::string> calls;
  // Whether `calls` also has each call's context, the room that a load asks for, and the graphs and tensors that are
  // named.
  bool notes_details = false;
  int contexts = 0;  // The number of contexts created so far.
};

struct FakeQnn {
  std::mutex mutex;
  FakePhone phone;
};

extern "C" __attribute__((visibility("default"))) FakeQnn* fake_qnn();
