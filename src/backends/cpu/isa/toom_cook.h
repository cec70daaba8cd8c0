// The matrices of Winograd's F(size, taps), in integers, by the Toom-Cook construction (Lavin and Gray, "Fast
// Algorithms for Convolutional Neural Networks"): outputs = A ((G taps) * (B inputs) / norms).
#pragma once

#include <cstdint>

namespace dragonet::cpu {

inline constexpr int kMostLinePoints = 10;

// The interpolation points are 0, then pairs of x and -x, and then infinity. A pair's two rows differ only in the sign
// of their odd columns.
template <int kSize, int kTaps>
struct ToomCook {
  static constexpr int kPoints = kSize + kTaps - 1;
  static_assert(kPoints % 2 == 0 && kPoints <= kMostLinePoints);

  int32_t a[kSize][kPoints]{}, b[kPoints][kPoints]{}, g[kPoints][kTaps]{};
  int64_t norms[kPoints]{};
  int64_t divisor = 1;  // The least common multiple of the norms.
  int64_t input_gain = 0, weight_gain = 0;

  consteval ToomCook() {
    for (int i = 0; i < kPoints; ++i) {
      for (int k = 0; k < kSize; ++k) a[k][i] = monomial(point(i), k, kSize - 1);
      for (int k = 0; k < kTaps; ++k) g[i][k] = monomial(point(i), k, kTaps - 1);
      interpolate(i);
      const int64_t least = divisor;
      while (divisor % norms[i] != 0) divisor += least;
      input_gain = larger_gain(input_gain, b[i]);
      weight_gain = larger_gain(weight_gain, g[i]);
    }
  }

 private:
  struct Fraction {
    int32_t above, below;
  };

  // Returns interpolation point i. Points whose magnitude is near 1 amplify rounding errors least.
  static consteval Fraction point(int i) {
    constexpr Fraction kPositive[] = {{1, 1}, {2, 1}, {1, 2}, {4, 3}};
    if (i == 0 || i == kPoints - 1) return {i == 0 ? 0 : 1, i == 0 ? 1 : 0};
    const Fraction size = kPositive[(i - 1) / 2];
    return {i % 2 == 1 ? size.above : -size.above, size.below};
  }

  // Returns x^power, multiplied by denominator^degree to make it an integer.
  static consteval int32_t monomial(Fraction x, int power, int degree) {
    int32_t product = 1;
    for (int k = 0; k < degree; ++k) product *= k < power ? x.above : x.below;
    return product;
  }

  // Row i of B is the polynomial that is 0 at every other point, and its norm is its value at point i.
  consteval void interpolate(int i) {
    b[i][0] = 1;
    norms[i] = 1;
    for (int j = 0; j < kPoints; ++j) {
      if (j == i) continue;
      const Fraction root = j == kPoints - 1 ? Fraction{-1, 0} : point(j);
      for (int k = kPoints - 1; k >= 0; --k) b[i][k] = (k > 0 ? b[i][k - 1] * root.below : 0) - b[i][k] * root.above;
      norms[i] *= point(i).above * root.below - point(i).below * root.above;
    }
  }

  static consteval int64_t larger_gain(int64_t gain, const auto& row) {
    int64_t sum = 0;
    for (const int32_t factor : row) sum += factor < 0 ? -factor : factor;
    return sum > gain ? sum : gain;
  }
};

}  // namespace dragonet::cpu
