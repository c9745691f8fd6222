/* Which groups and tokens lie in a range of ranks. Members call these on their own,
 * for groups of their slice. */
#ifndef TD_CORE_SELECT_WITHIN_H
#define TD_CORE_SELECT_WITHIN_H

#include "core/row/span.h"
#include "core/row/team.h"

/* Whether group g may hold a rank of `lo` or more. */
TD_INLINE bool td_group_reaches(const td_row *row, uint32_t g, td_rank lo) {
    uint32_t best_id = TD_ON(row, IDS) ? UINT32_MAX : (row->first_id + g * TD_GROUP) ^ row->flip;
    return (td_rank_floor(row->scratch.max[g]) | best_id | (TD_GROUP - 1)) >= lo;
}

/* The tokens of a span whose value lies in a range. At its two ends, their ranks may not. */
TD_INLINE td_bits td_values_within(const td_row *row, uint32_t g, const float *span,
                                   td_range range) {
    td_bits bits = td_reach(span, td_rank_value(range.lo));
    if (row->scratch.max[g] > td_rank_value(range.hi))
        bits &= ~td_reach(span, td_rank_value(range.hi + TD_ONE_VALUE));
    return bits;
}

/* The tokens of a span whose rank lies in a range. */
TD_INLINE td_bits td_ranks_within(const td_row *row, uint32_t g, const float *span,
                                  td_range range) {
    const td_bits bits = td_reach_rank(row, g, span, range.lo);
    if (!bits || row->scratch.max[g] < td_rank_value(range.hi + 1))
        return bits;
    return bits & ~td_reach_rank(row, g, span, range.hi + 1);
}

/* The lowest rank of a candidate. */
TD_INLINE td_rank td_least_rank(const td_row *row) {
    return td_rank_floor(row->blank) + TD_ONE_VALUE;
}

TD_INLINE bool td_covers_row(const td_row *row, td_range range) {
    return range.lo <= td_least_rank(row);
}

/* The tokens of a span that reach `lo` are those that reach the value returned. Where ties decide,
 * the others are blanked for that, in `buffer`. */
TD_INLINE float td_floor_in_span(const td_row *row, uint32_t g, const float **span, td_rank lo,
                                 float *buffer) {
    if (lo == td_ties_floor(lo))
        return td_rank_value(lo);
    const td_bits ties = td_ties_reaching(row, g, lo);
    if (!TD_ON(row, IDS) && (ties == 0 || ties == TD_WHOLE_SPAN))
        return td_rank_value(ties ? lo : lo + TD_ONE_VALUE);
    td_keep(td_reach_rank(row, g, *span, lo), *span, row->blank, buffer);
    *span = buffer;
    return td_rank_value(lo);
}

#endif
