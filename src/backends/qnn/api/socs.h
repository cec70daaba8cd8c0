#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace dragonet::qnn {

struct Soc {
  char name[24];          // An array, because a pointer and its relocation would double the size.
  uint32_t id;            // QNN's number for this SoC.
  uint32_t architecture;  // The version of its Hexagon NPU: 75 for v75.
  uint32_t vtcm_megabytes;
  bool has_fp16 = true;
};

std::span<const Soc> known_socs();
// Finds a SoC by name, ignoring case, or returns null. A SoC that is not in the table is named by its NPU's properties,
// as in "v73-2mb", "v75-8mb-fp16" or "v89-8mb-fp16-id120". Without the "-id" part, which is QNN's number for the SoC,
// it is compiled as the most similar known SoC.
const Soc* find_soc(std::string_view name);

// Finds a known SoC by QNN's number for it, or returns null.
const Soc* find_soc_by_id(uint32_t id);

// What Android and Linux say of their SoC.
struct SocClues {
  std::string android_model;            // The property ro.soc.model.
  std::string device_tree;              // /proc/device-tree/compatible.
  std::string family, machine, soc_id;  // The files in /sys/devices/soc0.

  void fields(auto& field) {
    field("android_model", android_model);
    field("device_tree", device_tree);
    field("family", family);
    field("machine", machine);
    field("soc_id", soc_id);
  }
};

// Returns the SoC's name, in Dragonet's spelling if the SoC is known. Returns "" if the clues name none.
std::string identify_soc(const SocClues& clues);
// Identifies this machine's SoC. `root` is prefixed to the system's paths.
std::string detect_soc(const std::string& root);
// Describes the builds of the kernel and of Android's vendor image, which hold the NPU's driver and firmware.
std::string detect_system_build(const std::string& root);

}  // namespace dragonet::qnn
