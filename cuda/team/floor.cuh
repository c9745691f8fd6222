/* A floor for the best m tokens, from the summary. Each team deals its groups out into sets, every
 * team fetches all the sets' maxima, and a histogram of their depths shows a value that m reach.
 * Sets interleave, since a real vocabulary has its likely tokens in a few neighbouring groups. */
#ifndef TD_CUDA_TEAM_FLOOR_CUH
#define TD_CUDA_TEAM_FLOOR_CUH

#include "team/depths.cuh"
#include "team/read.cuh"
#include "team/team.cuh"

#include "core/row/span.h"

#define TD_SETS_OF_A_WARP (4 * TD_WARP) /* that it fetches with one load */

TD_INLINE bool td_are_enough(uint32_t sets, uint32_t m) {
    return m <= sets - sets / 4;
}

/* Where groups are too few they are read again, and a set takes every fourth token of some spans,
 * or single tokens. */
TD_INLINE uint32_t td_sets_of_a_group(const td_row *row, uint32_t m) {
    return td_are_enough(row->groups, m)                  ? 1
           : td_are_enough(row->groups * TD_GROUP / 4, m) ? TD_GROUP / 4
                                                          : TD_GROUP;
}

/* log2 of the warps that fetch one team's sets, or -1 if they would be too few for m. */
TD_INLINE int td_fetchers_log2(const td_row *row, uint32_t m) {
    const uint32_t each = td_sets_of_a_group(row, m);
    const uint32_t wanted = TD_MIN(TD_MAX(2 * m, td_teams() == 1 ? 4 * TD_SETS_OF_A_WARP : 0),
                                   row->plan->slice_groups * each);
    const int room = __clz(td_teams() - 1) - __clz(td_warps() - 1);
    const int log2 = TD_MIN(32 - __clz((wanted - 1) / TD_SETS_OF_A_WARP), TD_MIN(room, 4));
    const uint32_t sets = TD_MIN(row->groups * each, td_teams() * TD_SETS_OF_A_WARP << log2);
    return td_are_enough(sets, m) ? log2 : -1;
}

/* Fills in the maxima of such sets, with no sync after. */
TD_NOINLINE void td_deal_tokens(const td_row *row, float *ours, uint32_t sets, bool singly) {
    const uint32_t dealers = sets / (singly ? TD_SPAN : 4);
    float best[TD_SPAN];
    if (threadIdx.x >= dealers)
        return;
    TD_EACH_VEC (j)
        best[j] = row->blank;
    TD_ROLLED
    for (uint32_t g = row->slice.start + threadIdx.x / TD_PARTS; g < row->slice.end;
         g += dealers / TD_PARTS) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        TD_EACH_VEC (j)
            best[j] = fmaxf(best[j], span[j]);
        best[0] = row->scratch.max[g] > FLT_MAX ? INFINITY : best[0];
    }
    TD_UNROLL
    for (int j = TD_SPAN - 4; j >= 0; j -= 4) {
        if (singly || j == 0)
            ((float4 *)ours)[threadIdx.x + j / 4 * dealers] = {best[j], best[j + 1], best[j + 2],
                                                               best[j + 3]};
        for (int i = 0; i < 4; i++)
            best[i] = singly ? best[i] : fmaxf(best[i], best[j + i]);
    }
}

/* Also finds the row's max. */
TD_INLINE td_floor td_floor_of_sets(td_row *row, uint32_t m, int fetchers_log2, float *max) {
    const uint32_t sets = TD_SETS_OF_A_WARP << fetchers_log2, team = td_warp() >> fetchers_log2;
    const td_stretch slice = row->slice;
    const float *maxima = row->scratch.max, blank = row->blank;
    float *ours = (float *)td_near_pointer(row->scratch.set_maxima);
    uint32_t *depths = (uint32_t *)td_near_pointer(row->scratch.depths);
    const bool logits = row->logits;
    const uint32_t each = td_sets_of_a_group(row, m);
    if (each > 1)
        td_deal_tokens(row, ours, sets, each == TD_GROUP);
    TD_SHARE (set, each > 1 ? 0 : sets) {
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
