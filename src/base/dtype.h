#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace dragonet {

// The numbers are those of the C API's dragonet_dtype.
enum class DType { kFloat32, kFloat16, kBFloat16, kFloat64, kBool, kInt8, kUInt8, kInt16, kInt32, kInt64, kUInt16 };

inline constexpr std::array<std::string_view, 11> kDTypeNames = {
    "float32", "float16", "bfloat16", "float64", "bool", "int8", "uint8", "int16", "int32", "int64", "uint16"};

constexpr std::span<const std::string_view> names_of(DType /*tag*/) { return kDTypeNames; }
constexpr std::string_view to_string(DType dtype) { return kDTypeNames[static_cast<size_t>(dtype)]; }
constexpr bool is_float(DType dtype) { return dtype <= DType::kFloat64; }
constexpr bool is_narrow(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int64_t, kDTypeNames.size()> kSizes = {4, 2, 2, 8, 1, 1, 1, 2, 4, 8, 2};
  return kSizes[static_cast<size_t>(dtype)];
}

}  // namespace dragonet
