/* Finding and listing the first m tokens of the kept set. */
#ifndef TD_CORE_SELECT_SELECT_H
#define TD_CORE_SELECT_SELECT_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/depths.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/narrow.h"
#include "core/select/sort.h"

/* A rank that m of the queued groups, or of the ranks in the list, reach, and at most `most`;
 * range.lo if there are too few. */
TD_NOINLINE td_rank td_floor_among(td_row *row, td_tallied_from source, uint32_t n, td_range range,
                                   uint32_t m, uint64_t most) {
    const td_scale unused = {0, 0, 0, 0, 0, false};
    td_bracket bracket = td_open_bracket(range, source == TD_FROM_LIST ? n : td_crew_count(n));
    while (td_is_wide(bracket, (double)most - bracket.above)) {
        bracket = td_narrow(row, source, n, bracket, m, unused);
        if (bracket.above + bracket.inside < m)
            return range.lo;
    }
    return bracket.range.lo;
}

/* The rank of the m-th token in a range, or range.lo. `bracket` is a part of it that holds that
 * token, if there is one. It takes a few passes, whatever the row. */
TD_NOINLINE td_rank td_select_in_row(td_row *row, td_range range, td_bracket bracket, uint32_t m) {
    const td_scale unused = {0, 0, 0, 0, 0, false};
    const uint32_t most = row->list_size / (TD_SOLO ? 4 : 1); /* a team gathers the more cheaply */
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
typedef enum td_surplus { TD_MANY_TOKENS, TD_MANY_GROUPS, TD_MANY_TIES } td_surplus;

typedef struct td_gathered {
    td_rank lo;
    uint32_t count;
} td_gathered;

/* Gathers the best m of a range whose groups are queued, and few more, by ever surer ways. */
TD_NOINLINE td_gathered td_gather_fewer(td_row *row, uint32_t queued, td_range range, uint32_t m,
                                        td_surplus surplus) {
    const uint32_t room = row->list_size;
    td_gathered got = {range.lo, UINT32_MAX};
    if (surplus == TD_MANY_TIES && !TD_ON(row, IDS)) {
        const td_rank tied = td_floor_among_ties(row, queued, m);
        const td_range first = {got.lo = TD_MAX(range.lo, tied), range.hi};
        got.count = td_gather_queued(row, queued, first, td_unsorted(row), room);
        got.count = got.count < m ? UINT32_MAX : got.count;
    }
    if (got.count > room && surplus != TD_MANY_TOKENS) {
        got.lo = range.lo = td_floor_among(row, TD_FROM_SUMMARY, queued, range, m, m + m / 32 + 8);
        /* Members that share a warp would wait for one another's groups. */
        queued = TD_SOLO ? queued : td_queue_reaching(row, range.lo);
        got.count = td_gather_queued(row, queued, range, td_unsorted(row), room);
    }
    if (got.count > room && (got.lo = td_floor_of_tokens(row, range, m)) > range.lo) {
        range.lo = got.lo;
        got.count = td_gather_range(row, range, td_unsorted(row), room);
    }
    if (got.count > room) {
        got.lo = range.lo = td_select_in_row(row, range, td_open_bracket(range, row->count), m);
        got.count = td_gather_range(row, range, td_unsorted(row), room);
    }
    got.count = TD_MIN(got.count, room); /* more only if an id is listed many times */
    return got;
}

/* Lists the best m that are kept, or all if there are fewer, given td_find_floor's answer. m is at
 * most row->list_size. */
TD_INLINE td_kept td_list_from(td_row *row, td_kept kept, uint32_t m, td_floor floor) {
    td_range range = kept.range;
    const bool few_groups = m > row->groups - row->groups / 4;
    if (floor.found)
        range.lo = TD_MAX(range.lo, td_rank_floor(floor.value));
    else if (few_groups && row->count > m + m / 2 + TD_SORT_BY_COUNTING)
        range.lo = td_floor_of_tokens(row, range, m);
    const uint32_t queued = td_queue_anyhow(row, row->scratch.max, td_rank_value(range.lo));
    const uint32_t groups = td_teams() > 1 && floor.found ? floor.sets : td_crew_count(queued);
    const td_surplus surplus = floor.found ? (groups > 3 * m + 8 ? TD_MANY_TIES : TD_MANY_TOKENS)
                               : !few_groups && groups > m + m / 8 ? TD_MANY_GROUPS
                                                                   : TD_MANY_TOKENS;
    td_gathered got = {range.lo, UINT32_MAX};
    if (surplus == TD_MANY_TOKENS)
        got.count = td_gather(row, queued, range, td_unsorted(row), row->list_size);
    if (got.count > row->list_size)
        got = td_gather_fewer(row, queued, range, m, surplus);
    td_sort(row, got.count);
    kept.listed = got.count;
    kept.listed_to = got.lo;
    return kept;
}

/* The same, unless they are listed already. */
TD_NOINLINE td_kept td_list_best(td_row *row, td_kept kept, uint32_t m) {
    if (kept.listed >= m || td_is_listed(kept))
        return kept;
    td_team_sync(); /* members may still be searching the old list */
    return td_list_from(row, kept, m, td_find_floor(row, m, kept.max));
}

/* Lists those of the kept that reach `lo`, if there are at most `most`. */
TD_NOINLINE td_kept td_try_listing_to(td_row *row, td_kept kept, td_rank lo, uint32_t most) {
    const td_range range = {TD_MAX(kept.range.lo, lo), kept.range.hi};
    if (kept.listed_to <= range.lo)
        return kept;
    const uint32_t queued = td_queue_reaching(row, range.lo);
    /* For several teams, the gather finds that out as soon as a sum would. */
    if (td_teams() == 1 && queued > most)
        return kept;
    const uint32_t n = td_gather_queued(row, queued, range, td_unsorted(row), most);
    if (n <= most) {
        td_sort(row, n);
        kept.listed = n;
        kept.listed_to = range.lo;
    }
    return kept;
}

TD_INLINE td_kept td_try_listing(td_row *row, td_kept kept, uint32_t most) {
    return td_try_listing_to(row, kept, kept.range.lo, most);
}

/* How many tokens reach a value. */
TD_INLINE uint32_t td_count_from(td_row *row, float least) {
    const uint32_t queued = td_queue(row, row->scratch.max, least);
    uint32_t mine = 0;
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        mine += td_count_ones(td_reach(td_read_span(row, g, buffer), least));
    }
    return (uint32_t)td_crew_sum(mine);
}

/* For an m past the shortlist's size. A round of selection costs many instructions for each token
 * in its bracket, so cheaper passes narrow that first. Overwrites the shortlist. */
TD_NOINLINE td_rank td_select_far(td_row *row, td_range range, uint32_t m) {
    if (m <= row->groups) {
        range.lo = td_floor_among(row, TD_FROM_SUMMARY, td_queue_reaching(row, range.lo), range, m,
                                  m + m / 32 + 8);
        return td_select_in_row(row, range, td_open_bracket(range, row->count), m);
    }
    const uint32_t bin = td_depth_of_tokens(row, range, m);
    range.lo = td_rank_of_depth(row, range, bin);
    td_bracket bracket = td_open_bracket(range, row->count);
    const td_rank ceiling = bin ? td_rank_of_depth(row, range, bin - 1) : range.lo;
    const uint32_t above = ceiling > range.lo ? td_count_from(row, td_rank_value(ceiling)) : m;
    if (above < m) {
        bracket.range.hi = ceiling - 1;
        bracket.above = above;
    }
    return td_select_in_row(row, range, bracket, m);
}

/* A rank that the first m of the kept reach, and no other. */
TD_INLINE td_rank td_select(td_row *row, td_kept *kept, int64_t m) {
    if (m >= row->count || (td_is_listed(*kept) && m > kept->listed))
        return kept->range.lo;
    if (m > row->list_size) {
        *kept = td_unlisted(*kept);
        return td_select_far(row, kept->range, (uint32_t)m);
    }
    *kept = td_list_best(row, *kept, (uint32_t)m);
    return m <= kept->listed ? td_list(row)[m - 1] : kept->range.lo;
}

#endif
