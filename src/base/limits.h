// Limits on what a model, a file or a text may ask for. Each is far above real use. SECURITY.md lists them.
#pragma once

#include <cstdint>

namespace dragonet {

inline constexpr int kMaxRank = 8;
// Low enough that sizes, offsets and their sums fit in 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 36;
inline constexpr int64_t kMaxArenaBytes = int64_t{1} << 40;

// Nodes in one graph. A language model of a billion parameters has about 500.
inline constexpr int64_t kMaxNodes = 100'000;
// Steps in a plan or a partition, with room for the conversions that a backend adds.
inline constexpr int64_t kMaxSteps = 4 * kMaxNodes;
// These three keep the algorithms that are quadratic in them under a second.
inline constexpr int64_t kMaxVariants = 64;
inline constexpr int64_t kMaxPlans = 4096;  // In a variant: one for each method, shape, branch and part of a loop.
inline constexpr int64_t kMaxPorts = 4096;  // Applies to a method's inputs, its outputs, and a program's states.

// These two bound the stack.
inline constexpr int kMaxNesting = 64;  // Levels of nested branches and loops.
inline constexpr int kMaxTreeDepth = 128;
// Values in one tree. A graph node takes about 50, and a vocabulary of 256,000 tokens takes 2 million.
inline constexpr int64_t kMaxTreeValues = int64_t{1} << 24;

// Limits on a JSON schema or a regex that constrains a reply. The depth limit applies to regex groups, to schema
// references and to nesting in the reply.
inline constexpr int64_t kMaxSchemaBytes = int64_t{1} << 20;
inline constexpr int64_t kMaxRegexBytes = int64_t{1} << 16;
inline constexpr int64_t kMaxAlternatives = 256;  // Alternatives for one JSON value.
inline constexpr int kMaxConstraintDepth = 64;

// Loop iterations in one run, unless the caller allows more. Each branch taken also counts as an iteration.
inline constexpr int64_t kDefaultMaxLoopRounds = 1'000'000;

inline constexpr int64_t kMaxContext = int64_t{1} << 20;
inline constexpr int64_t kMaxTextBytes = 16 * kMaxContext;
// Bytes of prompt for each token of the context. A longer prompt is refused without being tokenized. Prose has about 4.
inline constexpr int64_t kMaxBytesPerToken = 256;

// The size of a prompt or settings as JSON, in which an escaped byte may take six bytes.
inline constexpr int64_t kMaxJsonBytes = 8 * kMaxTextBytes;
inline constexpr int64_t kMaxStopStrings = 64;
inline constexpr int64_t kMaxStopBytes = 1024;

// The size of a chat template's stored form. Real templates take under 30 KB.
inline constexpr int64_t kMaxTemplateCodeBytes = int64_t{1} << 20;
// The budget for rendering a chat template, which grows by a step and 32 bytes for each byte of the chat. A message
// takes about 500 steps.
inline constexpr int64_t kMaxTemplateSteps = int64_t{1} << 26;
inline constexpr int64_t kMaxTemplateBytes = int64_t{1} << 26;
// Nested expressions and statements while a template runs. This keeps the stack under 256 KB. A macro call takes about
// 5 levels.
inline constexpr int kMaxTemplateDepth = 400;

}  // namespace dragonet
