/* The kept set, and finding a place in it: the m-th token, or the one that completes a mass. */
#ifndef TD_CORE_SELECT_SELECT_H
#define TD_CORE_SELECT_SELECT_H

#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/narrow.h"
#include "core/select/sort.h"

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

/* The lowest rank of a candidate. */
TD_INLINE td_rank td_least_rank(const td_row *row) {
    return td_rank_floor(row->blank) + TD_ONE_VALUE;
}

TD_INLINE bool td_covers_row(const td_row *row, td_range range) {
    return range.lo <= td_least_rank(row);
}

TD_INLINE td_kept td_candidates(const td_row *row, float max) {
    td_kept kept = {{td_least_rank(row), td_ties_ceiling(td_rank_floor(max))}, INT64_MAX, 0, max};
    return kept;
}

TD_INLINE bool td_is_listed(td_kept kept) {
    return kept.listed_to <= kept.range.lo;
}

/* Drops the tokens that rank below `lo`. Each member's own, with no sync. */
TD_INLINE td_kept td_cut(const td_row *row, td_kept kept, td_rank lo) {
    kept.range.lo = TD_MAX(kept.range.lo, lo);
    if (lo > kept.listed_to) {
        kept.listed = td_count_reaching(row, kept.listed, lo);
        kept.listed_to = lo;
    }
    return kept;
}

/* A rank that m of the queued groups, or of the ranks in the list, reach, and at most `most`;
 * range.lo if there are too few. */
TD_NOINLINE td_rank td_floor_among(td_row *row, td_source source, uint32_t n, td_range range,
                                   uint32_t m, uint64_t most) {
    const td_scale unused = {0, 0, 0, 0, 0, false};
    td_bracket bracket = td_open_bracket(range, n);
    while (td_is_wide(bracket, (double)most - bracket.above)) {
        bracket = td_narrow(row, source, n, bracket, m, unused);
        if (bracket.above + bracket.inside < m)
            return range.lo;
    }
    return bracket.range.lo;
}

/* Raises range->lo as far as the summary shows that m tokens still reach it, and queues the
 * groups that may hold them. Overwrites the shortlist. */
TD_INLINE uint32_t td_queue_best(td_row *row, td_range *range, uint32_t m) {
    if (m == 1) {
        range->lo = TD_MAX(range->lo, td_ties_floor(range->hi));
    } else if (m <= TD_FEW_BEST && (m <= row->groups || td_members() == 1)) {
        td_rank floor = td_rank_floor(td_partition_floor(row, m));
        range->lo = TD_MAX(range->lo, floor);
    }
    uint32_t queued = td_queue_reaching(row, range->lo);
    if (queued > 3 * (uint64_t)m + 8 || (m > TD_SORT_BY_COUNTING && queued > (uint64_t)m + m / 8)) {
        range->lo = td_floor_among(row, TD_FROM_SUMMARY, queued, *range, m, m + m / 32 + 8);
        if (td_members() > 1) /* members that share a warp would wait for one another's groups */
            queued = td_queue_reaching(row, range->lo);
    }
    return queued;
}

/* The rank of the m-th token in a range, or range.lo. It takes a few passes, whatever the row. */
TD_NOINLINE td_rank td_select_in_row(td_row *row, td_range range, uint32_t m) {
    const td_scale unused = {0, 0, 0, 0, 0, false};
    td_bracket bracket = td_open_bracket(range, row->count);
    const uint32_t most = row->list_size / 4;
    while (td_is_wide(bracket, most)) {
        uint32_t queued = td_queue_reaching(row, bracket.range.lo);
        bracket = td_narrow(row, TD_FROM_QUEUE, queued, bracket, m, unused);
        if (bracket.above + bracket.inside < m)
            return range.lo;
    }
    if (bracket.range.lo == bracket.range.hi)
        return bracket.range.lo;
    uint32_t n = td_gather_range(row, bracket.range, td_list(row), row->list_size);
    m -= (uint32_t)bracket.above;
    if (n < m)
        return range.lo;
    return td_floor_among(row, TD_FROM_LIST, TD_MIN(n, row->list_size), bracket.range, m, 0);
}

/* For a range that overflows the shortlist: raises range->lo to its m-th token, and regathers. */
TD_NOINLINE uint32_t td_gather_fewer(td_row *row, td_range *range, uint32_t m) {
    range->lo = td_select_in_row(row, *range, m);
    uint32_t n = td_gather_range(row, *range, td_unsorted(row), row->list_size);
    return TD_MIN(n, row->list_size); /* more only if an id is listed many times */
}

/* Lists the best m that are kept, or all if there are fewer. m is at most row->list_size. */
TD_INLINE td_kept td_list_best(td_row *row, td_kept kept, uint32_t m) {
    if (kept.listed >= m || td_is_listed(kept))
        return kept;
    td_range range = kept.range;
    td_team_sync(); /* members may still be searching the old list */
    uint32_t queued = td_queue_best(row, &range, m);
    uint32_t n = td_gather(row, queued, range, td_unsorted(row), row->list_size);
    if (n > row->list_size) {
        td_range fewer = range; /* a copy, which lets `range` stay in registers */
        n = td_gather_fewer(row, &fewer, m);
        range = fewer;
    }
    td_sort(row, n);
    kept.listed = n;
    kept.listed_to = range.lo;
    return kept;
}

TD_NOINLINE td_kept td_list_more(td_row *row, td_kept kept, uint32_t m) {
    return td_list_best(row, kept, m);
}

/* Lists all that are kept, if there are at most `most`. */
TD_NOINLINE td_kept td_try_listing(td_row *row, td_kept kept, uint32_t most) {
    if (td_is_listed(kept))
        return kept;
    uint32_t queued = td_queue_reaching(row, kept.range.lo);
    if (queued > most)
        return kept;
    uint32_t n = td_gather(row, queued, kept.range, td_unsorted(row), most);
    if (n <= most) {
        td_sort(row, n);
        kept.listed = n;
        kept.listed_to = kept.range.lo;
    }
    return kept;
}

/* For an m past the shortlist's size. Overwrites the shortlist. */
TD_NOINLINE td_rank td_select_far(td_row *row, td_range range, uint32_t m) {
    if (m <= row->groups)
        td_queue_best(row, &range, m);
    return td_select_in_row(row, range, m);
}

/* A rank that the first m of the kept reach, and no other. `hot` inlines the work. */
TD_INLINE td_rank td_select(td_row *row, td_kept *kept, int64_t m, bool hot) {
    if (m >= row->count || (td_is_listed(*kept) && m > kept->listed))
        return kept->range.lo;
    if (m > row->list_size) {
        *kept = td_unlisted(*kept);
        return td_select_far(row, kept->range, (uint32_t)m);
    }
    *kept = hot ? td_list_best(row, *kept, (uint32_t)m) : td_list_more(row, *kept, (uint32_t)m);
    return m <= kept->listed ? td_list(row)[m - 1] : kept->range.lo;
}

/* The rank of the last token in a range with less than `share` of the range's weight before it.
 * Exact, and a few passes, whatever the row. Overwrites the shortlist. */
TD_NOINLINE td_rank td_select_by_mass(td_row *row, td_range range, td_scale scale, double share) {
    td_bracket bracket = td_open_bracket(range, row->count);
    double target = -share; /* until the total is known */
    uint32_t most = row->list_size;
    while (td_is_wide(bracket, most)) {
        uint32_t queued = td_queue_reaching(row, bracket.range.lo);
        bracket = td_narrow(row, TD_MASS_FROM_QUEUE, queued, bracket, target, scale);
        target = target < 0 ? share * bracket.total : target;
    }
    uint32_t n = td_gather_range(row, bracket.range, td_unsorted(row), most);
    n = TD_MIN(n, most);
    if (n == 0) /* only if the input changes during the call */
        return range.lo;
    td_sort(row, n);
    td_sum_weights(row, scale, n);
    target = target < 0 ? share * td_sums(row)[n - 1] : target - bracket.above;
    uint32_t last = td_place_reaching(row, n, target);
    return td_list(row)[TD_MIN(last, n - 1)];
}

#endif
