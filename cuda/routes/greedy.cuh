/* The quick route for greedy rows: the first group with the row's max, and its first such token. */
#ifndef TD_CUDA_ROUTES_GREEDY_CUH
#define TD_CUDA_ROUTES_GREEDY_CUH

#include "routes/route.cuh"
#include "team/team.cuh"

#include "core/row/span.h"
#include "core/select/kept.h"
#include "core/summary/summary.h"

TD_INLINE bool td_is_quick_greedy(const td_row *row) {
    return TD_ON(row, GREEDY) &&
           td_has_only(row, TD_AROUND_A_ROUTE | TD_F(GREEDY) | TD_TIE_RULES | TD_F(TORCH_NOISE));
}

TD_INLINE bool td_quick_greedy(td_row *row, td_outcome *outcome) {
    const float *maxima = row->scratch.max;
    td_rank best = td_rank_floor(row->blank);
    TD_EACH_GROUP (g, row) {
        const td_rank rank = td_rank_of(maxima[g], g, TD_LOWEST_ID_FIRST);
        best = TD_MAX(best, rank);
    }
    best = td_crew_reduce<td_rank>(best, TD_NO_RANK, td_by_max());
    const float max = td_rank_value(best);
    if (td_is_bad(row, max))
        return false;

    /* Every warp reads the group for itself. Only the team that has its patches can apply them. */
    const uint32_t g = td_rank_id(best, TD_LOWEST_ID_FIRST);
    const bool patched = td_reads_through(row, TD_PATCHES);
    int first = INT32_MIN;
    if (patched ? td_is_sliced(row, g) && td_warp() == 0
                : td_has(row, TD_LOGPROBS) || td_warp() + td_team() == 0) {
        float buffer[TD_SPAN];
        const td_bits bits = td_reach(td_read_span_here(row, g, buffer), max);
        first = td_warp_max(bits ? -(int)td_slot(0, td_lowest_bit(bits)) : 1 - TD_GROUP);
    }
    if (patched)
        first = td_crew_reduce<int>(first, INT32_MIN, td_by_max());
    const td_rank winner =
        td_rank_of(max, row->first_id + g * TD_GROUP - first, TD_LOWEST_ID_FIRST);

    *outcome = {winner, td_candidates(row, max)};
    if (td_has(row, TD_LOGPROBS)) {
        outcome->kept.listed = 1;
        outcome->kept.listed_to = outcome->kept.range.lo = winner;
        if (td_leads())
            td_list(row)[0] = winner;
    }
    return true;
}

#endif
