#include "base/half.h"
#include "base/json.h"
#include "base/record.h"
#include "base/strided.h"
#include "support.h"

namespace dragonet::test {
namespace {

// Returns the value of a positive, finite fp16 bit pattern, by IEEE 754's definition.
double half_by_definition(int bits) {
  const int exponent = bits >> 10;
  return std::ldexp((bits & 0x3ff) + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
}

TEST(Half, EveryValueConvertsBothWaysAndTiesGoToEven) {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const auto value = static_cast<float>(half_by_definition(bits));
    const auto midway = static_cast<float>((half_by_definition(bits) + half_by_definition(bits + 1)) / 2);
    ASSERT_EQ(from_half(bits), value);
    ASSERT_EQ(to_half(-value), bits | 0x8000);
    ASSERT_EQ(to_half(midway), bits + bits % 2);
    ASSERT_EQ(to_half(std::nextafter(midway, 0.0F)), bits);
  }
  EXPECT_TRUE(std::isinf(from_half(to_half(1e6F))));
  EXPECT_TRUE(std::isnan(from_half(to_half(NAN))));
}

TEST(Strided, CopiesBackwardsAndBroadcasts) {
  const std::array<int32_t, 3> from = {1, 2, 3};
  std::array<int32_t, 6> to{};
  copy_strided({2, 3}, 4, reinterpret_cast<const std::byte*>(&from[2]), {0, -1},
               reinterpret_cast<std::byte*>(to.data()), {3, 1});
  EXPECT_EQ(to, (std::array{3, 2, 1, 3, 2, 1}));
}

TEST(Record, KeepsDefaultsAndRefusesWhatItDoesNotKnow) {
  const TensorType type{DType::kInt8, {2, 3}};
  EXPECT_EQ(must(parse<TensorType>(to_tree(type))), type);
  EXPECT_EQ(must(parse<TensorType>(Tree::Map{})), TensorType());
  EXPECT_TRUE(fails_with(parse<TensorType>(Tree::Map{{"scale", 1.0}}), "'scale' is unknown"));
  EXPECT_TRUE(fails_with(parse<TensorType>(Tree::Map{{"dtype", "int3"}}), "'int3' is not one of"));
}

// The expected texts are those of Python's `json`.
TEST(Json, ReadsAndWritesAsPythonDoes) {
  const auto again = [](std::string_view text) { return to_json(must(parse_json(text))); };
  EXPECT_EQ(again(R"( {"b":1, "a":[true,false,null,{},[]], "b":-2} )"),
            R"({"b": -2, "a": [true, false, null, {}, []]})");
  EXPECT_EQ(again("[1.0, -0.0, 1E2, 0.1, 1e-4, 12.5e-6, 1e15, 1e+16, 0.30000000000000004, 5e-324]"),
            "[1.0, -0.0, 100.0, 0.1, 0.0001, 1.25e-05, 1000000000000000.0, 1e+16, 0.30000000000000004, 5e-324]");
  EXPECT_EQ(again(R"("\u00e9\ud83d\ude00\/\n\u001f\"\\")"), R"("é😀/\n\u001f\"\\")");
}

TEST(Json, RefusesWhatIsNotJson) {
  for (const char* text : {"", "[1,]", "[,1]", "{\"a\" 1}", "{\"a\":1,}", "01", "1.", "-", "1e", "1e999", "nul", "1 2",
                           "\"a", "\"\n\"", R"("\x")", R"("\ud800")", R"("\u12")", "NaN"})
    EXPECT_TRUE(fails_with(parse_json(text), "it is not JSON")) << text;
  EXPECT_TRUE(fails_with(parse_json(std::string(100'000, '[')), "levels of nesting"));
}

TEST(TensorType, RefusesSizesThatWouldOverflow) {
  EXPECT_TRUE(fails_with(TensorType{DType::kInt64, {1LL << 32, 1LL << 32}}.validate(), "exceeds the limit"));
  EXPECT_TRUE(fails_with(TensorType{DType::kInt64, {-1}}.validate(), "negative"));
}

}  // namespace
}  // namespace dragonet::test
