// Combines two elements as PyTorch does: integers wrap, and a NaN wins every comparison.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace dragonet::ops {

enum class Fold { kSum, kProduct, kMax, kMin };

template <class T>
bool beats(T candidate, T best, bool largest) {
  if (std::isnan(best)) return false;
  return std::isnan(candidate) || (largest ? candidate > best : candidate < best);
}

template <class T>
T combine(Fold fold, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (fold == Fold::kSum) return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  if (fold == Fold::kProduct) return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  return beats(b, a, fold == Fold::kMax) ? b : a;
}

}  // namespace dragonet::ops
