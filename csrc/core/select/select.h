/* Finding and listing the first m tokens of the kept set. */
#ifndef TD_CORE_SELECT_SELECT_H
#define TD_CORE_SELECT_SELECT_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/census.h"
#include "core/select/exact_cut.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/sort.h"

TD_INLINE td_aim td_aim_at_count(uint32_t m) {
    const td_aim aim = {(double)m, false, {0, 0, 0, 0, 0, false}};
    return aim;
}

/* A rank that the best m tokens of a range likely reach, and few more. Overwrites the shortlist. */
TD_NOINLINE td_rank td_floor_by_census(td_row *row, td_range range, uint32_t m) {
    const td_census census = td_take_deep_census(row, range);
    return td_ranks_of_bins(
               census, td_guess_rings(row, census, td_aim_at_count(m + m / 64), 0, 0, 0), range)
        .lo;
}

/* Where many groups share their best value, the first few of them may hold the m tokens that rank
 * first. This is the rank of that value in the last of those. */
TD_INLINE td_rank td_floor_among_ties(const td_row *row, uint32_t queued, uint32_t m) {
    float least = INFINITY;
    TD_SHARE (i, queued)
        least = TD_MIN(least, row->scratch.max[row->scratch.queue[i]]);
    const uint32_t groups = TD_MIN(m / (TD_GROUP / 2) + 2, row->groups);
    const uint32_t slot =
        row->flip == TD_LOWEST_ID_FIRST ? groups * TD_GROUP - 1 : (row->groups - groups) * TD_GROUP;
    return td_rank_of(-td_crew_max_float(-least), row->first_id + slot, row->flip);
}

/* Why a range cannot just be gathered. */
typedef enum td_surplus { TD_NO_FLOOR, TD_MANY_TOKENS, TD_MANY_TIES } td_surplus;

typedef struct td_gathered {
    td_rank lo;
    uint32_t count;
} td_gathered;

/* Gathers the best m of a range, and few more, by ever surer ways. For ties, its groups are queued.
 */
TD_NOINLINE td_gathered td_gather_fewer(td_row *row, uint32_t queued, td_range range, uint32_t m,
                                        td_surplus surplus) {
    const uint32_t room = row->list_size;
    td_range best = range;
    /* Either way the best groups are likely full of the best tokens, as in a sorted row. */
    if (surplus != TD_NO_FLOOR && !TD_ON(row, IDS)) {
        if (surplus == TD_MANY_TIES) {
            best.lo = td_floor_among_ties(row, queued, m);
        } else {
            const td_floor floor =
                td_find_floor(row, (m + TD_GROUP - 1) / TD_GROUP + 1, td_rank_value(range.hi));
            best.lo = floor.found ? td_rank_floor(floor.value) : range.lo;
            queued =
                td_queue_anyhow(row, row->scratch.max, td_rank_value(TD_MAX(range.lo, best.lo)));
        }
        best.lo = TD_MAX(range.lo, best.lo);
        const td_gathered got = {best.lo,
                                 td_gather_queued(row, queued, best, td_unsorted(row), room)};
        if (got.count >= m && got.count <= room)
            return got;
    }
    /* On one thread, the exact cut costs less than a census. */
    best.lo = TD_SOLO ? td_cut_exactly(row, range, td_aim_at_count(m))
                      : td_floor_by_census(row, range, m);
    uint32_t count = td_gather_range(row, best, td_unsorted(row), room);
    if (!TD_SOLO && (count > room || (count < m && best.lo > range.lo))) {
        best.lo = td_cut_exactly(row, range, td_aim_at_count(m));
        count = td_gather_range(row, best, td_unsorted(row), room);
    }
    const td_gathered got = {best.lo, TD_MIN(count, room)}; /* more if an id is listed many times */
    return got;
}

/* A first try at gathering the best m of a range. */
typedef struct td_attempt {
    td_range range;
    uint32_t count; /* above row->list_size if it failed */
    uint32_t queued;
    td_surplus surplus;
} td_attempt;

/* Given td_find_floor's answer. m is at most row->list_size. */
TD_INLINE td_attempt td_gather_from(td_row *row, td_range range, uint32_t m, td_floor floor) {
    td_attempt got = {range, UINT32_MAX, 0, TD_NO_FLOOR};
    if (floor.found || row->count <= TD_MIN(m + m / 2 + TD_SORT_BY_COUNTING, row->list_size)) {
        if (floor.found && td_rank_floor(floor.value) > range.lo)
            got.range.lo = td_rank_floor(floor.value);
        else
            floor.sets = 0;
        got.queued = td_queue_anyhow(row, row->scratch.max, td_rank_value(got.range.lo));
        got.surplus =
            (td_teams() > 1 ? floor.sets : got.queued) > 3 * m + 8 ? TD_MANY_TIES : TD_MANY_TOKENS;
    }
    if (got.surplus == TD_MANY_TOKENS)
        got.count = td_gather(row, got.queued, got.range, td_unsorted(row), row->list_size);
    return got;
}

/* Lists the n that were gathered, which are those of the kept that reach `lo`. */
TD_INLINE td_kept td_list_gathered(td_row *row, td_kept kept, td_rank lo, uint32_t n) {
    td_sort(row, n);
    kept.listed = n;
    kept.listed_to = lo;
    return kept;
}

/* Lists the best m that are kept, or all if there are fewer. */
TD_INLINE td_kept td_list_attempt(td_row *row, td_kept kept, uint32_t m, td_attempt attempt) {
    td_gathered got = {attempt.range.lo, attempt.count};
    if (got.count > row->list_size)
        got = td_gather_fewer(row, attempt.queued, attempt.range, m, attempt.surplus);
    return td_list_gathered(row, kept, got.lo, got.count);
}

/* The same, unless they are listed already. */
TD_NOINLINE td_kept td_list_best(td_row *row, td_kept kept, uint32_t m) {
    if (kept.listed >= m || td_is_listed(kept))
        return kept;
    td_team_sync(); /* members may still be searching the old list */
    const td_floor floor = td_find_floor(row, m, kept.max);
    return td_list_attempt(row, kept, m, td_gather_from(row, kept.range, m, floor));
}

/* Gathers a range into td_unsorted. Returns how many it has, or any number above `most`. */
TD_INLINE uint32_t td_try_gathering(td_row *row, td_range range, uint32_t most) {
    const uint32_t queued = td_queue_anyhow(row, row->scratch.max, td_rank_value(range.lo));
    /* For several teams, the gather finds that out as soon as a sum would. */
    if (td_teams() == 1 && queued > most)
        return queued;
    return td_gather_queued(row, queued, range, td_unsorted(row), most);
}

/* Lists the kept, if there are at most `most`. */
TD_NOINLINE td_kept td_try_listing(td_row *row, td_kept kept, uint32_t most) {
    if (td_is_listed(kept) || (kept.range.lo == row->totalled_to && row->cut_totals.count > most))
        return kept;
    const uint32_t n = td_try_gathering(row, kept.range, most);
    return n <= most ? td_list_gathered(row, kept, kept.range.lo, n) : kept;
}

/* The most that are worth sorting for a cut. On one thread, more than the summary gives a floor for
 * take the exact cut anyway. */
TD_INLINE uint32_t td_worth_listing(const td_row *row) {
    return TD_SOLO ? TD_MIN(TD_MAX(row->groups / 2, 96), row->list_size) : row->list_size;
}

/* A rank that the first m of the kept reach, and no other. */
TD_INLINE td_rank td_select(td_row *row, td_kept *kept, int64_t m) {
    if (m >= row->count || (td_is_listed(*kept) && m > kept->listed))
        return kept->range.lo;
    if (m > td_worth_listing(row) && (!TD_SOLO || m > kept->listed)) {
        *kept = td_unlisted(*kept);
        return td_cut_exactly(row, kept->range, td_aim_at_count((uint32_t)m));
    }
    *kept = td_list_best(row, *kept, (uint32_t)m);
    return m <= kept->listed ? td_list(row)[m - 1] : kept->range.lo;
}

#endif
