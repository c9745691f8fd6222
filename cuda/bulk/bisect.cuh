/* The search for the value at which a filter cuts a held row. */
#ifndef TD_CUDA_BULK_BISECT_CUH
#define TD_CUDA_BULK_BISECT_CUH

#include "bulk/held.cuh"

#include "core/base/portable.h"
#include "core/row/span.h"
#include "core/row/team.h"

/* Logits are first sought by halving their range, taken to be at most this deep. Halving keys would
 * spend many turns on the tiny numbers around 0, but it bounds the turns that follow. */
#define TD_USUAL_DEPTH 24
#define TD_TURNS_BY_VALUE 12

/* All that is kept reaches the key `low`, and all that reaches `high` is kept. Keys leave out the
 * low bits that are 0 throughout the row: 16 for values that once were bfloat16. */
struct td_bisection {
    int low, high, unused, turns;

    __device__ __forceinline__ bool is_open() const { return low + 1 < high; }

    __device__ __forceinline__ float value_of(int key) const {
        return td_key_value((int)((uint32_t)key << unused));
    }

    __device__ __forceinline__ int next_key() {
        const float top = value_of(high), bottom = fmaxf(value_of(low), top - TD_USUAL_DEPTH);
        const int guess = turns++ < TD_TURNS_BY_VALUE ? td_key(0.5f * top + 0.5f * bottom) >> unused
                                                      : (low >> 1) + (high >> 1);
        return TD_MIN(TD_MAX(guess, low + 1), high - 1);
    }
};

TD_INLINE td_bisection td_start_bisection(const td_held &held, bool logits, float max) {
    uint32_t used = td_float_bits(FLT_MIN); /* at most the mantissa is unused */
    TD_EACH_TIER (t, held) {
        TD_EACH_VEC (j)
            used |= __float_as_uint(held.spans[t][j]);
    }
    const int unused = td_lowest_bit(
        td_merge_held(held, used, 0u, [](uint32_t bits) { return td_warp_or(bits); }));
    return {(td_key(held.blank) >> unused) + 1, (td_key(max) >> unused) + 1, unused,
            logits ? 0 : TD_TURNS_BY_VALUE};
}

#endif
