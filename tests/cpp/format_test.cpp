#include <cstring>

#include "base/file.h"
#include "format/checksum.h"
#include "format/program_file.h"
#include "format/tree_codec.h"
#include "support.h"

namespace dragonet::test {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

Buffer small_file() {
  const Bytes file =
      must(write_container({Tree::Map{{"name", "x"}}, {Random(0).tensor({5}).bytes, Random(1).tensor({20}).bytes}}));
  Buffer copy = must(Buffer::allocate(file.size()));
  std::memcpy(copy.data(), file.data(), file.size());
  return copy;
}

TEST(Checksum, IsXxh64) {
  // From the xxHash project's own implementation.
  EXPECT_EQ(checksum(bytes_of("")), 0xef46db3751d8e999);
  EXPECT_EQ(checksum(bytes_of("abc")), 0x44bc2cf5ad770999);
  EXPECT_EQ(checksum(bytes_of("Nobody inspects the spammish repetition")), 0xfbcea83c8a378bf1);
}

TEST(TreeCodec, RoundTripsAndRefusesEveryPrefix) {
  const std::string encoded = encode(Tree::Map{{"list", Tree::List{Tree(), true, INT64_MIN, INT64_MAX, -0.5, "text"}}});
  EXPECT_EQ(encode(must(decode(bytes_of(encoded)))), encoded);
  for (size_t size = 0; size < encoded.size(); ++size) EXPECT_FALSE(decode(bytes_of(encoded).first(size)).ok());
}

TEST(TreeCodec, WritesAListsKeysOnce) {
  const auto item = [](const char* key, int64_t value) { return Tree::Map{{"outer", Tree::Map{{key, value}}}}; };
  const std::string encoded = encode(Tree::List{item("first", 1), item("first", 2), item("second", 3)});
  EXPECT_EQ(encoded.find("outer"), encoded.rfind("outer"));
  EXPECT_EQ(encoded.find("first"), encoded.rfind("first"));
  const Tree::List items = *must(decode(bytes_of(encoded))).as<Tree::List>();
  EXPECT_EQ(*items[1].find("outer")->find("first")->as<int64_t>(), 2);
  EXPECT_EQ(*items[2].find("outer")->find("second")->as<int64_t>(), 3);
  // A list's first item has no earlier item whose keys it could reuse.
  EXPECT_FALSE(decode(bytes_of("\x06\x01\x08")).ok());
}

TEST(TreeCodec, BoundsNesting) {
  Tree tree;
  for (int depth = 0; depth < 2 * kMaxTreeDepth; ++depth) tree = Tree::List{tree};
  EXPECT_FALSE(decode(bytes_of(encode(tree))).ok());
}

TEST(Container, NoticesEveryChangedByteAndEveryTruncation) {
  const Buffer file = small_file();
  EXPECT_EQ(must(read_container(file.bytes())).constants.size(), 2);
  for (int64_t at = 0; at < file.size(); ++at) {
    EXPECT_FALSE(read_container(file.bytes().slice(0, at)).ok()) << at;
    file.data()[at] ^= std::byte{0x10};
    EXPECT_FALSE(read_container(file.bytes()).ok()) << at;
    file.data()[at] ^= std::byte{0x10};
  }
}

TEST(Container, SkipsOnlyTheWeightsWhenNotVerifying) {
  const Buffer file = small_file();
  const int64_t weights = must(read_container(file.bytes())).constants[0].data() - file.data();
  EXPECT_EQ(weights % kAlignment, 0);
  for (int64_t at = 0; at < file.size(); ++at) {
    file.data()[at] ^= std::byte{0x10};
    EXPECT_EQ(read_container(file.bytes(), false).ok(), at >= weights) << at;
    file.data()[at] ^= std::byte{0x10};
  }
}

TEST(ProgramFile, AsksForAnUpgradeWhenItHasANewerField) {
  Container container = must(read_container(must(map_file(std::string(TEST_FILES "v1/convnet.dgn")))));
  Tree::Map fields = *container.description.as<Tree::Map>();
  fields.push_back({"from_the_future", true});
  container.description = fields;
  EXPECT_TRUE(fails_with(read_program(must(write_container(container))), "upgrade Dragonet"));
}

}  // namespace
}  // namespace dragonet::test
