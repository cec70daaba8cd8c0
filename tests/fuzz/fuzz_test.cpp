// Runs the fuzz targets without libFuzzer, in a short seeded search.
#include <filesystem>
#include <set>

#include "base/file.h"
#include "targets.h"

namespace dragonet::test {
namespace {

namespace fs = std::filesystem;

class Fuzzed : public testing::TestWithParam<FuzzTarget> {};

TEST_P(Fuzzed, MutatedInputsRunOrAreRefused) {
  std::vector<std::string> inputs;
  // The files are sorted, so that the search is the same everywhere.
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(TEST_FILES "v1"), {})) {
    if (path.extension() != ".dgn") continue;
    for (auto& [target, input] : seeds_from(must(map_file(path)))) {
      if (target == GetParam().name) inputs.push_back(std::move(input));
    }
  }
  Random r(0);
  const auto any_input = [&] { return inputs[r.between(0, std::ssize(inputs) - 1)]; };
  const char* asked = std::getenv("DRAGONET_FUZZ_ROUNDS");
  const long rounds = asked != nullptr ? std::strtol(asked, nullptr, 10) : 200;
  long ran = 0;
  for (long round = 0; round < rounds; ++round) {
    std::string input = any_input();
    const std::string changed = GetParam().mutate(input, any_input(), r);
    input[r.between(0, std::ssize(input) - 1)] ^= static_cast<char>(1 << r.between(0, 7));
    ran += GetParam().run(changed.empty() ? input : changed) ? 1 : 0;
  }
  // If nearly all inputs were refused, or none, the search would be reaching little of the code.
  EXPECT_GT(ran, rounds / 20);
  EXPECT_LT(ran, rounds);
}

INSTANTIATE_TEST_SUITE_P(Each, Fuzzed, testing::ValuesIn(fuzz_targets().begin(), fuzz_targets().end()),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace dragonet::test
