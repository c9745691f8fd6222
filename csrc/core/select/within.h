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
    td_bits bits = td_values_within(row, g, span, range), ends = 0;
    if (range.lo != td_ties_floor(range.lo))
        ends |= ~td_reach(span, td_rank_value(range.lo + TD_ONE_VALUE));
    if (range.hi != td_ties_ceiling(range.hi))
        ends |= td_reach(span, td_rank_value(range.hi));
    TD_EACH_BIT (j, bits & ends)
        bits ^= (td_bits)!td_within(range, td_rank_at(row, g, span, j)) << j;
    return bits;
}

#endif
