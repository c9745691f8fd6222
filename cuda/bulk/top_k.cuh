/* Top-k of a held row: a bisection on values, and then one on slots among the ties at the cut. */
#ifndef TD_CUDA_BULK_TOP_K_CUH
#define TD_CUDA_BULK_TOP_K_CUH

#include "bulk/bisect.cuh"
#include "bulk/held.cuh"

#include "core/base/portable.h"
#include "core/plan/features.h"
#include "core/row/row.h"
#include "core/row/team.h"

/* The n of some tokens that have the lowest slots, of which the row has `slots`. */
TD_INLINE td_held_bits td_first_held(const td_held &held, td_held_bits some, uint32_t n,
                                     uint32_t slots) {
    uint32_t low = 0, high = slots;
    TD_ROLLED
    while (low + 1 < high) {
        const uint32_t end = (low + high) / 2,
                       count = td_held_count(held, td_count_ones(some & td_held_before(held, end)));
        low = count <= n ? end : low;
        high = count >= n ? end : high;
    }
    return some & td_held_before(held, high);
}

TD_INLINE td_held_bits td_best_held(const td_held &held, const td_row *row, float max, uint32_t k) {
    td_bisection keys = td_start_bisection(held, row->logits, max);
    /* Fewer than k tokens reach `high`. At least k reach `low`, or else all candidates do. */
    uint32_t at_low = UINT32_MAX, at_high = 0;
    TD_ROLLED
    while (keys.is_open() && at_low != k) {
        const int key = keys.next_key();
        const uint32_t count = td_count_held(held, keys.value_of(key));
        if (count >= k)
            keys.low = key, at_low = count;
        else
            keys.high = key, at_high = count;
    }
    const td_held_bits reaching = td_held_reach(held, keys.value_of(keys.low));
    if (at_low == k || td_has(row, TD_TIE_RULES))
        return reaching;
    const td_held_bits above = td_held_reach(held, keys.value_of(keys.high));
    return above | td_first_held(held, reaching & ~above, k - at_high, row->groups * TD_GROUP);
}

#endif
