/* Bins that go by the logarithm of a value's depth below the best, and so suit rows of any spread.
 */
#ifndef TD_CUDA_TEAM_DEPTHS_CUH
#define TD_CUDA_TEAM_DEPTHS_CUH

#include "team/team.cuh"

#include "core/select/census.h"

#define TD_SHALLOWEST \
    ((127 - 10) << 5) /* 32 bins for each doubling, from a depth of 2^-10 to 2^6 */

TD_INLINE uint32_t td_depth_bin(bool logits, float best, float x) {
    const int32_t bin = (__float_as_int(td_depth_below(logits, best, x)) >> 18) - TD_SHALLOWEST;
    return (uint32_t)TD_MIN(TD_MAX(bin, 0), TD_DEPTHS - 1);
}

/* A value that all in this bin and those before it reach. */
TD_INLINE float td_depth_floor(bool logits, float best, uint32_t bin) {
    const float depth = __uint_as_float((bin + 1 + TD_SHALLOWEST) << 18);
    return bin == TD_DEPTHS - 1 ? -INFINITY : td_value_below(logits, best, depth);
}

/* The first bin at which the running count reaches m, or the last. Each lane adds up a run of bins,
 * and then the warp looks into the run that reaches m. */
TD_INLINE uint32_t td_depth_reaching(const uint32_t *counts, uint32_t m, uint32_t *reaching) {
    constexpr uint32_t run = TD_DEPTHS / TD_WARP;
    uint32_t mine = 0;
    TD_UNROLL
    for (uint32_t i = 0; i < run / 4; i++) { /* in an order that spreads the lanes over the banks */
        const uint4 four =
            ((const uint4 *)counts)[td_lane() * run / 4 + (i + td_lane() / 2) % (run / 4)];
        mine += (four.x + four.y) + (four.z + four.w);
    }
    const uint32_t through_me = td_warp_scan(mine);
    const uint32_t runs = __popc(__ballot_sync(TD_WHOLE_WARP, through_me < m) & INT32_MAX);
    const uint32_t before = __shfl_sync(TD_WHOLE_WARP, through_me - mine, runs);
    const uint32_t through_bin = before + td_warp_scan(counts[runs * run + td_lane() % run]);
    const uint32_t bins =
        __popc(__ballot_sync(TD_WHOLE_WARP, through_bin < m) & ((1u << (run - 1)) - 1));
    *reaching = __shfl_sync(TD_WHOLE_WARP, through_bin, bins);
    return runs * run + bins;
}

#endif
