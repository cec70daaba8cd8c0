#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cctype>
#include <vector>

#include "backends/qnn/api/socs.h"
#include "base/file.h"

#if defined(__ANDROID__)
#include <sys/system_properties.h>
#endif

namespace dragonet::qnn {
namespace {

// Other names for the same chips, and Linux's numbers for them, which are not QNN's.
struct Alias {
  char alias[8], name[8];  // Arrays, because two pointers and their relocations would take five times the room.
};
constexpr Alias kAliases[] = {
    {"QCS6490", "QCM6490"}, {"QCS8550", "SM8550"}, {"QCM8550", "SM8550"}, {"QCS9075", "QCS9100"},
    {"SA8775P", "QCS9100"}, {"439", "SM8350"},     {"457", "SM8450"},     {"480", "SM8450"},
    {"482", "SM8450"},      {"530", "SM8475"},     {"531", "SM8475"},     {"540", "SM8475"},
    {"519", "SM8550"},      {"536", "SM8550"},     {"603", "SM8550"},     {"604", "SM8550"},
    {"557", "SM8650"},      {"577", "SM8650"},     {"618", "SM8750"},     {"660", "SM8850"},
    {"532", "SA8255"},      {"460", "SA8295"},     {"690", "SA8797"},     {"497", "QCM6490"},
    {"498", "QCM6490"},     {"667", "QCS9100"},    {"676", "QCS9100"},    {"534", "QCS9100"},
    {"QCS8300", "QCS8275"}, {"674", "QCS8275"},    {"675", "QCS8275"},    {"648", "SA8797"},
    {"636", "SM7635"},      {"640", "SM6650"},     {"641", "SM6650"},     {"659", "SM7750"},
    {"707", "SM8975"},      {"735", "SM8950"},
};

// Reads a file in /proc or /sys, which reports no true size and cannot be mapped.
std::string read_text(const std::string& path) {
  constexpr size_t kMostBytes = 1 << 18;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text;
  char block[4096];
  for (ssize_t count = 0; text.size() < kMostBytes && (count = read(file.get(), block, sizeof block)) > 0;)
    text.append(block, count);
  return text;
}

// Returns the leading letters and digits in capitals, which drops a newline or a suffix such as "-AB".
std::string first_word(std::string_view text) {
  std::string word;
  for (const unsigned char letter : text) {
    if (std::isalnum(letter) == 0) break;
    word += static_cast<char>(std::toupper(letter));
  }
  return word;
}

std::string word_after(const std::string& text, std::string_view key, size_t from = 0) {
  const size_t at = text.find(key, from);
  return at == std::string::npos ? "" : first_word(std::string_view(text).substr(at + key.size()));
}

std::string vendor_property(const std::string& root, const char* name) {
#if defined(__ANDROID__)
  // __system_property_get gives no value of 92 bytes or more, which a fingerprint may have.
  if (const prop_info* property = root.empty() ? __system_property_find(name) : nullptr) {
    std::string value;
    __system_property_read_callback(
        property, [](void* to, const char*, const char* text, uint32_t) { *static_cast<std::string*>(to) = text; },
        &value);
    return value;
  }
#endif
  const std::string text = cat("\n", read_text(cat(root, "/vendor/build.prop")));
  const std::string key = cat("\n", name, "=");
  const size_t at = text.find(key);
  if (at == std::string::npos) return "";
  const size_t start = at + key.size();
  return text.substr(start, text.find('\n', start) - start);
}

const Soc* known_as(std::string_view name) {
  for (const auto& [alias, soc] : kAliases) {
    if (alias == name) return find_soc(soc);
  }
  const Soc* soc = find_soc(name);
  // A final P marks the same chip without a modem.
  return soc == nullptr && name.ends_with('P') ? find_soc(name.substr(0, name.size() - 1)) : soc;
}

}  // namespace

std::string identify_soc(const SocClues& clues) {
  std::vector<std::string> names = {first_word(clues.android_model)};
  // The board's name comes first, and its chip's last.
  const std::string& tree = clues.device_tree;
  for (size_t at = tree.size(); at > 0 && (at = tree.rfind("qcom,", at - 1)) != std::string::npos;)
    names.push_back(word_after(tree, "qcom,", at));
  // Other makers' chips have a soc_id too, so it counts only for a Snapdragon.
  if (first_word(clues.family) == "SNAPDRAGON")
    names.insert(names.end(), {first_word(clues.machine), first_word(clues.soc_id)});
  std::erase(names, "");
  for (const std::string& name : names) {
    if (const Soc* soc = known_as(name)) return std::string(soc->name);
  }
  return names.empty() ? "" : names[0];
}

std::string detect_soc(const std::string& root) {
  const auto of_soc = [&](const char* file) { return read_text(cat(root, "/sys/devices/soc0/", file)); };
  return identify_soc({vendor_property(root, "ro.soc.model"), read_text(root + "/proc/device-tree/compatible"),
                       of_soc("family"), of_soc("machine"), of_soc("soc_id")});
}

std::string detect_system_build(const std::string& root) {
  utsname kernel{};
  uname(&kernel);
  const std::string vendor = vendor_property(root, "ro.vendor.build.fingerprint");
  return cat(vendor, vendor.empty() ? "" : " with ", "Linux ", kernel.release, " ", kernel.version);
}

}  // namespace dragonet::qnn
