// Keeps a softmax or an attention accurate in fp16 when a finite mask hides a whole row.
//
// A fill is the large negative number that a mask adds to hidden scores. If a whole row has a fill such as -10000,
// PyTorch still computes the softmax of the scores, but fp16 would round the scores away. Levelling subtracts each
// row's maximum from the mask before the mask is added, which leaves the softmax unchanged.
//
// A fill such as -1e9 absorbs the scores even in fp32: the sum is just the fill. In such rows the scores are set to
// zero, to match PyTorch. base/mask_fills.h has the thresholds, and defines compressed fills.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet::ranges {

// Levels the mask of each softmax and attention in the method, and marks the inputs that are such masks.
Status level_masks(Method& method);

}  // namespace dragonet::ranges
