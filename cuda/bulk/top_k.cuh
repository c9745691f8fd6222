/* Top-k of a held row: a bisection on values, and then one on slots among the ties at the cut. */
#ifndef TD_CUDA_BULK_TOP_K_CUH
#define TD_CUDA_BULK_TOP_K_CUH

#include "bulk/held.cuh"

/* Logits are first sought by halving their range, taken to be at most this deep. Halving keys would
 * spend many turns on the tiny numbers around 0, but it bounds the turns that follow. */
#define TD_USUAL_DEPTH 24
#define TD_TURNS_BY_VALUE 12

/* How many low bits are 0 in every key: 16 for values that once were bfloat16. */
TD_INLINE int td_unused_bits(const td_held &held) {
    uint32_t used = td_float_bits(FLT_MIN); /* at most the mantissa */
    TD_EACH_TIER (t, held) {
        TD_EACH_VEC (j)
            used |= __float_as_uint(held.spans[t][j]);
    }
    return td_lowest_bit(td_warp_or(used));
}

/* The n of some tokens that have the lowest slots. */
TD_INLINE td_held_bits td_first_held(td_held_bits some, uint32_t n) {
    uint32_t end = 0;
    TD_ROLLED
    for (uint32_t step = TD_BULK_SLOTS; step > 0; step /= 2) {
        const uint32_t count = td_warp_count(td_count_ones(some & td_held_before(end + step)));
        end += count <= n ? step : 0;
        if (count == n)
            break;
    }
    return some & td_held_before(end);
}

TD_INLINE td_held_bits td_best_held(const td_held &held, bool logits, float max, uint32_t k,
                                    bool keep_ties) {
    const int unused = td_unused_bits(held);
    auto value_of = [=](int key) { return td_key_value((int)((uint32_t)key << unused)); };
    /* Fewer than k tokens reach `high`. At least k reach `low`, or else all candidates do. */
    int low = (td_key(held.blank) >> unused) + 1, high = (td_key(max) >> unused) + 1;
    uint32_t at_low = UINT32_MAX, at_high = 0;
    TD_ROLLED
    for (int turn = logits ? 0 : TD_TURNS_BY_VALUE; low + 1 < high && at_low != k; turn++) {
        const float top = value_of(high), bottom = fmaxf(value_of(low), top - TD_USUAL_DEPTH);
        const int guess = turn < TD_TURNS_BY_VALUE ? td_key(0.5f * top + 0.5f * bottom) >> unused
                                                   : (low >> 1) + (high >> 1);
        const int key = TD_MIN(TD_MAX(guess, low + 1), high - 1);
        const uint32_t count = td_count_held(held, value_of(key));
        if (count >= k)
            low = key, at_low = count;
        else
            high = key, at_high = count;
    }
    const td_held_bits reaching = td_held_reach(held, value_of(low));
    if (at_low == k || keep_ties)
        return reaching;
    const td_held_bits above = td_held_reach(held, value_of(high));
    return above | td_first_held(reaching & ~above, k - at_high);
}

#endif
