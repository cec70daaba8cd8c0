#include "text/normalizer.h"

#include <algorithm>

#include "text/pattern.h"

namespace dragonet::llm {
namespace {

// No known tokenizer has over 8 steps. The longest replacement, which is NFKC's for U+FDFA, has 18 characters.
constexpr int64_t kMostNormalizers = 32;
constexpr size_t kMostGrowth = 20;
// The `tokenizers` library applies SentencePiece's rules to a whole grapheme cluster only up to this many bytes.
constexpr size_t kShortClusterBytes = 5;

// The properties by which Unicode's annex 29 finds grapheme clusters.
enum ClusterClass {
  kControl,  // With CR and LF.
  kExtend,   // With ZWJ.
  kSpacingMark,
  kPrepend,
  kRegionalIndicator,
  kPictograph,
  kLeadingJamo,
  kVowelJamo,
  kTrailingJamo,
  kOpenSyllable,
  kClosedSyllable,
  kConsonant,
  kLinker,
  kConjunctExtend,
  kClusterClasses,
};

// Returns the length of the grapheme cluster with which `text` starts.
size_t cluster_length(std::span<const CharacterSet> classes, std::u32string_view text) {
  if (text.starts_with(U"\r\n")) return 2;
  const auto is = [&](size_t at, auto... kinds) { return (contains(classes[kinds], text[at]) || ...); };
  bool follows_pictograph = false;
  bool follows_consonant = false;
  bool is_linked = false;
  bool is_flag_open = false;
  size_t at = 1;
  for (; at < text.size() && (text[at - 1] | text[at]) >= 0x80 && !is(at - 1, kControl) && !is(at, kControl); ++at) {
    const size_t last = at - 1;
    follows_pictograph = is(last, kPictograph) || (follows_pictograph && is(last, kExtend));
    follows_consonant = is(last, kConsonant) || (follows_consonant && is(last, kLinker, kConjunctExtend));
    is_linked = follows_consonant && !is(last, kConsonant) && (is_linked || is(last, kLinker));
    is_flag_open = !is_flag_open && is(last, kRegionalIndicator);
    const bool is_hangul =
        (is(last, kLeadingJamo) && is(at, kLeadingJamo, kVowelJamo, kOpenSyllable, kClosedSyllable)) ||
        (is(last, kOpenSyllable, kVowelJamo) && is(at, kVowelJamo, kTrailingJamo)) ||
        (is(last, kClosedSyllable, kTrailingJamo) && is(at, kTrailingJamo));
    const bool joins = is_hangul || is(at, kExtend, kSpacingMark) || is(last, kPrepend) ||
                       (is_linked && is(at, kConsonant)) || (is_flag_open && is(at, kRegionalIndicator)) ||
                       (follows_pictograph && text[last] == 0x200d && is(at, kPictograph));
    if (!joins) break;
  }
  return at;
}

}  // namespace

Status Normalizer::add_steps(std::span<const NormalizerStep> steps) {
  DGN_TRY(expect_at_most(kMostNormalizers, std::ssize(steps), "normalizers in its tokenizer"));
  for (const NormalizerStep& data : steps) {
    DGN_TRY(validate(data.pattern));
    DGN_REQUIRE(
        data.rules.size() % 2 == 0 && (data.cluster_classes.empty() || data.cluster_classes.size() == kClusterClasses),
        "a normalizer's tables are incomplete");
    Step& step = steps_.emplace_back(Step{&data, {}, {}});
    DGN_LET(step.text, from_utf8(data.text));
    for (size_t i = 0; i < data.rules.size(); i += 2) {
      DGN_LET(const std::u32string from, from_utf8(data.rules[i]));
      DGN_LET(step.rules[from], from_utf8(data.rules[i + 1]));
    }
  }
  return {};
}

Result<std::u32string> Normalizer::operator()(std::u32string_view text) const {
  const size_t most = kMostGrowth * (text.size() + 1);
  std::u32string normal(text);
  for (const Step& step : steps_) {
    DGN_LET(normal, apply(step, normal, most));
    DGN_REQUIRE(normal.size() <= most, "the tokenizer makes the text over ", kMostGrowth, " times as long");
  }
  return normal;
}

Result<std::u32string> Normalizer::apply(const Step& step, std::u32string_view text, size_t most) const {
  switch (step.data->kind) {
    case NormalizerStep::Kind::kCompose: return composer_.nfc(text);
    case NormalizerStep::Kind::kDecompose: return composer_.nfd(text);
    case NormalizerStep::Kind::kMap: return mapped(step, text, most);
    case NormalizerStep::Kind::kReplace:
    case NormalizerStep::Kind::kSurround: return replaced(step, text, most);
    case NormalizerStep::Kind::kPrepend: return text.empty() ? std::u32string() : step.text + std::u32string(text);
    case NormalizerStep::Kind::kStripLeft:
      while (!text.empty() && is_white_space(text.front())) text.remove_prefix(1);
      break;
    case NormalizerStep::Kind::kStripRight:
      while (!text.empty() && is_white_space(text.back())) text.remove_suffix(1);
      break;
  }
  return std::u32string(text);
}

Result<std::u32string> Normalizer::replaced(const Step& step, std::u32string_view text, size_t most) {
  DGN_LET(const std::vector<Stretch> stretches, find_matches(step.data->pattern, text));
  std::u32string result;
  for (const auto& [part, is_match] : stretches) {
    result += is_match ? step.text : part;
    if (is_match && step.data->kind == NormalizerStep::Kind::kSurround) result.append(part).append(step.text);
    if (result.size() > most) break;
  }
  return result;
}

std::u32string Normalizer::mapped(const Step& step, std::u32string_view text, size_t most) {
  std::u32string result;
  const auto add_replacement = [&](std::u32string_view from) {
    const auto found = step.rules.find(std::u32string(from));
    if (found != step.rules.end()) result += found->second;
    return found != step.rules.end();
  };
  const std::span classes = step.data->cluster_classes;
  while (!text.empty() && result.size() <= most) {
    const std::u32string_view cluster = text.substr(0, classes.empty() ? 1 : cluster_length(classes, text));
    text.remove_prefix(cluster.size());
    // As in the `tokenizers` library, the rule for a short cluster's shortest prefix replaces the whole cluster.
    const bool is_short = cluster.size() > 1 && to_utf8(cluster).size() <= kShortClusterBytes;
    bool is_done = false;
    for (size_t length = 1; is_short && !is_done && length <= cluster.size(); ++length)
      is_done = add_replacement(cluster.substr(0, length));
    for (size_t at = 0; !is_done && at < cluster.size() && result.size() <= most; ++at) {
      if (!add_replacement(cluster.substr(at, 1))) result += cluster[at];
    }
  }
  return result;
}

}  // namespace dragonet::llm
