/* The shortlist: the ranks of a few tokens in fast memory, gathered, summed and searched. */
#ifndef TD_CORE_SELECT_LIST_H
#define TD_CORE_SELECT_LIST_H

#include "core/row/span.h"
#include "core/row/sweep.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/within.h"

/* Queues the slice's groups that may hold a rank of `lo` or more. */
TD_INLINE uint32_t td_queue_reaching(td_row *row, td_rank lo) {
    return td_queue(row, row->scratch.max, td_rank_value(lo));
}

/* The same for a sweep, which on a team of several takes all rather than wait for a full queue. */
TD_INLINE uint32_t td_queue_to_sweep(td_row *row, td_range range) {
    return !TD_SOLO && td_covers_row(row, range) ? TD_WHOLE_SLICE
                                                 : td_queue_reaching(row, range.lo);
}

/* A member's own: claims places for some tokens of a span, and fills them. False if there is no
 * room. */
TD_INLINE bool td_append_ranks(const td_row *row, uint32_t g, const float *span, td_bits bits,
                               uint32_t *claims, td_rank *to, uint32_t room) {
    const uint32_t n = td_count_ones(bits);
    uint32_t at = n ? td_claim(claims, n) : 0;
    if (at + n > room)
        return false;
    if (TD_SPAN_IN_REGISTERS && n > TD_SPAN / 4 && !TD_ON(row, IDS)) {
        const uint32_t first_id = row->first_id + td_slot(g, 0), flip = row->flip;
        TD_EACH_SET (j, bits)
            to[at++] = td_rank_of(span[j], first_id + j, flip);
    } else {
        TD_EACH_BIT (j, bits)
            to[at++] = td_rank_at(row, g, span, j);
    }
    return true;
}

/* Writes the ranks in `range`, from the queued groups, in no order. Returns how many there are,
 * or any number above `room` if they do not fit. */
TD_INLINE uint32_t td_gather(const td_row *row, uint32_t queued, td_range range, td_rank *to,
                             uint32_t room) {
    uint32_t claims = 0;
    TD_EACH_QUEUED (g, row, queued) {
#if TD_SOLO
        td_expect_queued(row, at_, queued);
#endif
        if (!td_group_reaches(row, g, range.lo))
            continue;
        float buffer[TD_SPAN];
        const float *span = td_read_span_here(row, g, buffer);
        if (!td_append_ranks(row, g, span, td_ranks_within(row, g, span, range), &claims, to, room))
            break;
    }
    return td_crew_pool(&claims, to, room);
}

TD_NOINLINE uint32_t td_gather_queued(const td_row *row, uint32_t queued, td_range range,
                                      td_rank *to, uint32_t room) {
    return td_gather(row, queued, range, to, room);
}

TD_INLINE uint32_t td_gather_range(td_row *row, td_range range, td_rank *to, uint32_t room) {
    return td_gather_queued(row, td_queue_reaching(row, range.lo), range, to, room);
}

/* Fills td_sums with the running sum of the weights of the first n. So short a sum of float64
 * errs by less than 2^-42. */
TD_NOINLINE void td_sum_weights(const td_row *row, td_scale scale, uint32_t n) {
    const td_rank *list = td_list(row);
    double *sums = td_sums(row), mine = 0, total = 0;
    td_stretch stretch = td_my_stretch(n);
    td_team_sync();                             /* members may still be searching the last sums */
    const bool apart = TD_SOLO && scale.logits; /* in a loop of their own, exponentials vectorise */
    TD_ROLLED_IN_TEAMS
    for (uint32_t i = stretch.start; i < stretch.end; i++) {
        const float x = td_rank_value(list[i]);
        sums[i] = apart ? td_exponent(scale, x) : td_weight(scale, x);
    }
    if (apart) {
        for (size_t i = 0; i < n; i++)
            sums[i] = td_exp(sums[i]);
    }
    TD_ROLLED_IN_TEAMS
    for (uint32_t i = stretch.start; i < stretch.end; i++)
        mine += sums[i];
    double running = td_team_scan(mine, &total);
    TD_ROLLED_IN_TEAMS
    for (uint32_t i = stretch.start; i < stretch.end; i++)
        sums[i] = running += sums[i];
    td_team_sync();
}

/* The totals of the first n, in float64. */
TD_INLINE td_totals td_listed_totals(const td_row *row, uint32_t n, td_scale scale) {
    td_totals totals = {0, 0, 0};
    TD_SHARE (i, n) {
        const double exponent = td_log_weight(scale, td_rank_value(td_list(row)[i]));
        const double weight = td_weight(scale, td_rank_value(td_list(row)[i]));
        totals.mass += weight;
        totals.moment += weight * TD_MAX(exponent, TD_LEAST_EXPONENT);
    }
    totals = td_team_totals(totals);
    totals.count = n;
    return totals;
}

/* The searches below are each member's own, and end with no sync. */

/* The first of n places at which the running sum reaches `target`, or n. */
TD_INLINE uint32_t td_place_reaching(const td_row *row, uint32_t n, double target) {
    const double *sums = td_sums(row);
    uint32_t start = 0;
    for (; n > 0; n /= 2)
        start += sums[start + n / 2] < target ? (n + 1) / 2 : 0;
    return start;
}

/* How many of the first n have a rank of `lo` or more. */
TD_INLINE uint32_t td_count_reaching(const td_row *row, uint32_t n, td_rank lo) {
    const td_rank *list = td_list(row);
    uint32_t start = 0;
    for (; n > 0; n /= 2)
        start += list[start + n / 2] >= lo ? (n + 1) / 2 : 0;
    return start;
}

#endif
