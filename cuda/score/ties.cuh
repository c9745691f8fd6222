/* Where a cut that falls among equal values ends. Only a gradient, or a scored token of that very
 * value, needs to know. */
#ifndef TD_CUDA_SCORE_TIES_CUH
#define TD_CUDA_SCORE_TIES_CUH

#include "score/items.cuh"
#include "team/team.cuh"

#include "core/output/softmax.h"

/* The column of the n-th of the items that equal a value, counted from the row's start or, if
 * `rising`, from its end. Each warp counts in a stretch of its own, and all then search one. */
template <td_type type>
TD_NOINLINE uint32_t td_find_tie(td_items<type> items, float value, uint32_t n, bool rising) {
    const uint32_t run = (items.vectors + td_warps() - 1) / td_warps();
    const uint32_t start = TD_MIN(td_warp() * run, items.vectors),
                   end = TD_MIN(start + run, items.vectors);
    /* The loose items fall to the first warp and the last. */
    const td_stretch ours = {td_warp() ? items.head + start * items.each : 0,
                             td_warp() + 1 < td_warps() ? items.head + end * items.each
                                                        : items.count};
    const uint32_t loose = items.loose(td_lane());
    uint32_t mine = loose >= ours.start && loose < ours.end && items.item(loose) == value,
             total = 0;
    TD_ROLLED
    for (uint32_t first = start + td_lane(); first < end; first += TD_SCORE_DEPTH * TD_WARP) {
        uint4 vectors[TD_SCORE_DEPTH];
        TD_UNROLL
        for (uint32_t i = 0; i < TD_SCORE_DEPTH; i++)
            vectors[i] = items.load(first + i * TD_WARP < end ? first + i * TD_WARP : UINT32_MAX);
        TD_UNROLL
        for (uint32_t i = 0; i < TD_SCORE_DEPTH; i++) {
            float values[items.each];
            items.widen(vectors[i], values);
            TD_UNROLL
            for (uint32_t j = 0; j < items.each; j++)
                mine += values[j] == value;
        }
    }
    const uint32_t before = __shfl_sync(TD_WHOLE_WARP, td_team_count(mine, &total), 0);
    const uint32_t wanted = rising ? total - n : n - 1; /* from 0, and from the start */
    const bool has_it = wanted - before < td_warp_count(mine);
    /* Then all share out that stretch. */
    const int64_t chosen = td_team_max(has_it ? (int64_t)ours.start << 32 | ours.end : 0);
    const uint32_t earlier = (uint32_t)td_team_max(has_it ? before : 0),
                   origin = (uint32_t)(chosen >> 32);
    const td_stretch part = td_my_stretch((uint32_t)chosen - origin);
    mine = 0;
    for (uint32_t column = origin + part.start; column < origin + part.end; column++)
        mine += items.item(column) == value;
    uint32_t left = wanted - earlier - td_team_count(mine, &total), found = 0;
    for (uint32_t column = origin + part.start, end = left < mine ? origin + part.end : 0;
         column < end; column++)
        found = items.item(column) == value && left-- == 0 ? column : found;
    return (uint32_t)td_team_max(found);
}

TD_INLINE td_rank td_rank_in(const td_plan &plan, const td_memo &memo, float x, uint32_t column) {
    return td_rank_of(x, column + plan.vocab_offset,
                      memo.rising ? TD_HIGHEST_ID_FIRST : TD_LOWEST_ID_FIRST);
}

/* Turns a count of ties into the rank of the last. */
template <td_type type>
TD_INLINE void td_settle_ties(const td_plan &plan, td_items<type> items, td_memo *memo) {
    const float value = td_rank_value(memo->lo);
    memo->lo = td_rank_in(plan, *memo, value, td_find_tie(items, value, memo->ties, memo->rising));
    memo->ties = 0;
}

#endif
