/* A floor for the best m tokens, from the summary. Each team deals its groups out into sets, every
 * team fetches all the sets' maxima, and a histogram of their depths shows a value that m reach.
 * Sets interleave, since a real vocabulary has its likely tokens in a few neighbouring groups. */
#ifndef TD_CUDA_TEAM_FLOOR_CUH
#define TD_CUDA_TEAM_FLOOR_CUH

#include "team/team.cuh"

#include "core/select/depths.h"

#define TD_SETS_OF_A_WARP (4 * TD_WARP) /* that it fetches with one load */

/* Each lane adds up a run of bins, and then the warp looks into the run that reaches m. */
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

/* log2 of the warps that fetch one team's sets, or -1 if they would be too few for m. */
TD_INLINE int td_fetchers_log2(const td_row *row, uint32_t m) {
    const uint32_t wanted =
        TD_MIN(TD_MAX(2 * m, td_teams() == 1 ? 4 * TD_SETS_OF_A_WARP : 0), row->plan->slice_groups);
    const int room = __clz(td_teams() - 1) - __clz(td_warps() - 1);
    const int log2 = TD_MIN(32 - __clz((wanted - 1) / TD_SETS_OF_A_WARP), TD_MIN(room, 4));
    const uint32_t sets = TD_MIN(row->groups, td_teams() * TD_SETS_OF_A_WARP << log2);
    return m <= sets - sets / 4 ? log2 : -1;
}

/* Also finds the row's max. */
TD_INLINE td_floor td_floor_of_sets(td_row *row, uint32_t m, int fetchers_log2, float *max) {
    const uint32_t sets = TD_SETS_OF_A_WARP << fetchers_log2, team = td_warp() >> fetchers_log2;
    const td_stretch slice = row->slice;
    const float *maxima = row->scratch.max, blank = row->blank;
    float *ours = (float *)td_near_pointer(row->scratch.set_maxima);
    uint32_t *depths = (uint32_t *)td_near_pointer(row->scratch.depths);
    const bool logits = row->logits;
    TD_SHARE (set, sets) {
        float best = blank;
        TD_ROLLED
        for (uint32_t g = slice.start + set; g < slice.end; g += sets)
            best = fmaxf(best, maxima[g]);
        ours[set] = best;
    }
    TD_SHARE (i, TD_DEPTHS / 4)
        ((uint4 *)depths)[i] = {0, 0, 0, 0};
    td_crew_sync(); /* all have their sets */
    float4 four = {blank, blank, blank, blank};
    if (team < td_teams())
        four = ((const float4 *)(td_teams() > 1 ? td_in_block(ours, team)
                                                : ours))[threadIdx.x & (sets / 4 - 1)];
    const float mine[] = {four.x, four.y, four.z, four.w};
    const float best = *max =
        td_team_max_float(fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)));
    for (const float x : mine) {
        if (x > blank)
            atomicAdd(&depths[td_depth_bin(logits, best, x)], 1);
    }
    td_crew_sync(); /* all have fetched, and counted */
    td_floor floor = {true, 0, 0};
    floor.value = td_depth_floor(logits, best, td_depth_reaching(depths, m, &floor.sets));
    return floor;
}

TD_INLINE td_floor td_find_floor(td_row *row, uint32_t m, float max) {
    const int fetchers_log2 = td_fetchers_log2(row, m);
    return fetchers_log2 < 0 ? td_floor{false, 0, 0}
                             : td_floor_of_sets(row, m, fetchers_log2, &max);
}

#endif
