#pragma once

#include "compiler/graph/model.h"

namespace dragonet::ranges {

// Keeps a softmax or an attention right where a finite mask hides a whole row. fp16 would round away the scores that
// are added to a fill such as -10000, so each row's largest fill is first taken off the mask. Where the fill absorbs
// the scores in fp32 too, as -1e9 does, they are set to zero.
Status level_masks(Method& method);

}  // namespace dragonet::ranges
