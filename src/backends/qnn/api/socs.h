#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace dragonet::qnn {

struct Soc {
  char name[24];          // In place, as a pointer's relocation would take as much room again.
  uint32_t id;            // QNN's number for it.
  uint32_t architecture;  // Of its Hexagon NPU: 75 for v75.
  uint32_t vtcm_megabytes;
  bool has_fp16 = true;
};

std::span<const Soc> known_socs();
// Null if there is none. Case does not matter. A SoC that the table lacks goes by its NPU's properties, as in
// "v73-2mb", "v75-8mb-fp16" or "v89-8mb-fp16-id120". Without QNN's number for it, it is compiled as the most similar
// known SoC.
const Soc* find_soc(std::string_view name);

// Null if the table has none with this number of QNN's.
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

// In Dragonet's spelling if that knows it. Empty if the clues do not say.
std::string identify_soc(const SocClues& clues);
// That of this machine. `root` is put in front of the system's paths.
std::string detect_soc(const std::string& root);
// The build of the kernel and of Android's vendor image, which hold the NPU's driver and firmware.
std::string detect_system_build(const std::string& root);

}  // namespace dragonet::qnn
