#include "media/fft.h"

#include <gtest/gtest.h>

#include <complex>
#include <numbers>
#include <random>

namespace dragonet::media {
namespace {

constexpr int64_t kFftLanes = 5;

std::vector<float> white_noise(int64_t count) {
  std::mt19937 random(count);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

// Returns the relative error of the first `bins` bins, against the transform's definition in double precision.
double spectrum_error(SplitComplex signal, SplitComplex spectrum, int64_t length, int64_t bins) {
  std::vector<std::complex<double>> roots(length);
  for (int64_t j = 0; j < length; ++j) roots[j] = std::polar(1.0, -2 * std::numbers::pi * j / length);
  double noise = 0, power = 0;
  for (int64_t at = 0; at < bins * kFftLanes; ++at) {
    std::complex<double> sum;
    for (int64_t j = 0, from = at % kFftLanes; j < length; ++j, from += kFftLanes) {
      sum += std::complex<double>(signal.real[from], signal.imag[from]) * roots[at / kFftLanes * j % length];
    }
    noise += std::norm(sum - std::complex<double>(spectrum.real[at], spectrum.imag[at]));
    power += std::norm(sum);
  }
  return std::sqrt(noise / power);
}

class FftOfLength : public testing::TestWithParam<int64_t> {};

TEST_P(FftOfLength, ComplexMatchesTheDefinition) {
  const int64_t length = GetParam(), count = length * kFftLanes;
  const Fft plan = *Fft::make(length, MemoryBudget());
  std::vector<float> signal = white_noise(2 * count), data = signal, scratch(plan.scratch_floats(kFftLanes));
  const SplitComplex parts{data.data(), data.data() + count};
  plan.forward(parts, kFftLanes, scratch.data());
  EXPECT_LT(spectrum_error({signal.data(), signal.data() + count}, parts, length, length), 3e-7);
  plan.inverse(parts, kFftLanes, scratch.data());
  for (size_t i = 0; i < data.size(); ++i) ASSERT_NEAR(data[i] / length, signal[i], 2e-6);
}

TEST_P(FftOfLength, RealMatchesTheDefinition) {
  const int64_t length = GetParam();
  const RealFft plan = *RealFft::make(length, MemoryBudget());
  std::vector<float> signal = white_noise(length * kFftLanes), zeros(signal.size()), back(signal.size());
  std::vector<float> bins(2 * plan.bins() * kFftLanes), scratch(plan.scratch_floats(kFftLanes));
  const SplitComplex spectrum{bins.data(), bins.data() + bins.size() / 2};
  plan.forward(signal.data(), spectrum, kFftLanes, scratch.data());
  EXPECT_LT(spectrum_error({signal.data(), zeros.data()}, spectrum, length, plan.bins()), 3e-7);
  plan.inverse(spectrum, back.data(), kFftLanes, scratch.data());
  for (size_t i = 0; i < back.size(); ++i) ASSERT_NEAR(back[i] / length, signal[i], 2e-6);
}

INSTANTIATE_TEST_SUITE_P(Fft, FftOfLength, testing::Values(1, 2, 3, 4, 5, 6, 7, 8, 30, 61, 67, 77, 134, 256, 400));

TEST(Fft, RefusesWhatIsTooLong) {
  EXPECT_FALSE(Fft::make(0, MemoryBudget()).ok());
  EXPECT_FALSE(RealFft::make(kMaxFftLength + 2, MemoryBudget()).ok());
  EXPECT_FALSE(Fft::make(1 << 20, MemoryBudget(1 << 20)).ok());
}

}  // namespace
}  // namespace dragonet::media
