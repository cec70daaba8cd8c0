// What a model, a file or a text may ask for. Each is far above real use, and SECURITY.md lists them.
#pragma once

#include <cstdint>

namespace dragonet {

inline constexpr int kMaxRank = 8;
// Low enough that sizes, offsets and their sums fit in 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 36;
inline constexpr int64_t kMaxArenaBytes = int64_t{1} << 40;

// Of one graph. A language model of a billion parameters has about 500.
inline constexpr int64_t kMaxNodes = 100'000;
// Of a plan or a partition, with room for the conversions that a backend adds.
inline constexpr int64_t kMaxSteps = 4 * kMaxNodes;
// These keep what is quadratic in them under a second.
inline constexpr int64_t kMaxVariants = 64;
inline constexpr int64_t kMaxPlans = 4096;  // Of a variant: one for each method, shape, branch and part of a loop.
inline constexpr int64_t kMaxPorts = 4096;  // A method's inputs, its outputs, and a program's states.

// These two bound the stack.
inline constexpr int kMaxNesting = 64;  // Of branches and loops.
inline constexpr int kMaxTreeDepth = 128;
// A node takes about 50, and a vocabulary of 256,000 tokens 2 million.
inline constexpr int64_t kMaxTreeValues = int64_t{1} << 24;

// Of a JSON schema or a regex that constrains a reply. The depth is that of groups, of references and of the reply.
inline constexpr int64_t kMaxSchemaBytes = int64_t{1} << 20;
inline constexpr int64_t kMaxRegexBytes = int64_t{1} << 16;
inline constexpr int64_t kMaxAlternatives = 256;  // For one value.
inline constexpr int kMaxConstraintDepth = 64;

// In one run, unless the caller allows more. A branch counts as one too.
inline constexpr int64_t kDefaultMaxLoopRounds = 1'000'000;

inline constexpr int64_t kMaxContext = int64_t{1} << 20;
inline constexpr int64_t kMaxTextBytes = 16 * kMaxContext;
// Of a prompt, for each token of the context, so that one which cannot fit is not tokenized first. Prose has 4.
inline constexpr int64_t kMaxBytesPerToken = 256;

// A prompt or settings as JSON, in which a byte of text may take six.
inline constexpr int64_t kMaxJsonBytes = 8 * kMaxTextBytes;
inline constexpr int64_t kMaxStopStrings = 64;
inline constexpr int64_t kMaxStopBytes = 1024;

// A chat template's stored form, of which real ones have under 30 KB.
inline constexpr int64_t kMaxTemplateCodeBytes = int64_t{1} << 20;
// Of one rendering, which also gets a step and 32 bytes for each byte of the chat. A message takes some 500 steps.
inline constexpr int64_t kMaxTemplateSteps = int64_t{1} << 26;
inline constexpr int64_t kMaxTemplateBytes = int64_t{1} << 26;
// Of expressions and statements as they run, which keeps the stack under 256 KB. A macro's call takes about 5.
inline constexpr int kMaxTemplateDepth = 400;

}  // namespace dragonet
