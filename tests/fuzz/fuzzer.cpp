// fuzzer --TARGET [libFuzzer's arguments]; or, to write each target's first inputs: fuzzer --seeds FOLDER PROGRAM...
#include <filesystem>
#include <iostream>

#include "base/file.h"
#include "targets.h"

using namespace dragonet;
using namespace dragonet::test;

namespace {

const FuzzTarget* chosen = nullptr;

std::string_view view(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

// Copies a mutated input and returns its size. Returns 0 if it is empty or does not fit.
size_t give(const std::string& changed, uint8_t* to, size_t most) {
  return changed.size() <= most ? changed.copy(reinterpret_cast<char*>(to), most) : 0;
}

void write_seeds(const std::filesystem::path& folder, std::span<char*> programs) {
  for (const char* path : programs) {
    for (const auto& [target, input] : seeds_from(must(map_file(path)))) {
      std::filesystem::create_directories(folder / target);
      must(replace_file(folder / target / cat(std::hash<std::string>()(input)), bytes_over(input).span()));
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

int LLVMFuzzerInitialize(const int* count, char*** given) {
  const std::span arguments(*given, *count);
  const std::string_view first = *count > 1 ? arguments[1] : "";
  if (first == "--seeds" && *count > 2) {
    write_seeds(arguments[2], arguments.subspan(3));
    std::exit(0);
  }
  for (const FuzzTarget& target : fuzz_targets()) {
    if (first == cat("--", target.name)) chosen = &target;
  }
  if (chosen != nullptr) return 0;
  std::cerr << "Give one of --" << join(fuzz_targets(), ", --", [](const auto& target) { return target.name; }) << '\n';
  std::exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run(view(data, size));
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Random random(seed);
  const size_t changed = random.one_in(6) ? 0 : give(chosen->mutate(view(data, size), "", random), data, most);
  return changed > 0 ? changed : LLVMFuzzerMutate(data, size, most);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor, size_t donor_size, uint8_t* to,
                                 size_t most, unsigned seed) {
  Random random(seed);
  return give(chosen->mutate(view(data, size), view(donor, donor_size), random), to, most);
}
}
// NOLINTEND(readability-identifier-naming)
