/* The kept set. Each member works on its own copy, with no sync. */
#ifndef TD_CORE_SELECT_KEPT_H
#define TD_CORE_SELECT_KEPT_H

#include "core/base/portable.h"
#include "core/base/rank.h"
#include "core/row/row.h"
#include "core/select/list.h"
#include "core/select/within.h"

/* The candidates whose ranks lie in a range. The shortlist holds, sorted, those that reach
 * `listed_to`. */
typedef struct td_kept {
    td_range range;
    td_rank listed_to;
    uint32_t listed;
    float max;
} td_kept;

TD_INLINE td_kept td_unlisted(td_kept kept) {
    kept.listed_to = INT64_MAX;
    kept.listed = 0;
    return kept;
}

TD_INLINE td_kept td_candidates(const td_row *row, float max) {
    td_kept kept = {{td_least_rank(row), td_ties_ceiling(td_rank_floor(max))}, INT64_MAX, 0, max};
    return kept;
}

TD_INLINE bool td_is_listed(td_kept kept) {
    return kept.listed_to <= kept.range.lo;
}

/* Drops the tokens that rank below `lo`. */
TD_INLINE td_kept td_cut(const td_row *row, td_kept kept, td_rank lo) {
    kept.range.lo = TD_MAX(kept.range.lo, lo);
    if (lo > kept.listed_to) {
        kept.listed = td_count_reaching(row, kept.listed, lo);
        kept.listed_to = lo;
    }
    return kept;
}

#endif
