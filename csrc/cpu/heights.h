/* Steps from one value to another, for searches. */
#ifndef TD_CPU_HEIGHTS_H
#define TD_CPU_HEIGHTS_H

#include "core/row/team.h"

TD_INLINE float td_next_value(float x) {
    return td_rank_value(td_rank_floor(x) + TD_ONE_VALUE);
}

/* A value on a scale that is about linear in the logarithm of its weight. */
TD_INLINE float td_height(bool logits, float x) {
    return logits ? x : (float)(int32_t)td_float_bits(x) * 0x1p-23f;
}

TD_INLINE float td_value_at_height(bool logits, float height) {
    return logits ? height : td_bits_float((uint32_t)(TD_MAX(height, 0) * 0x1p23f));
}

#endif
