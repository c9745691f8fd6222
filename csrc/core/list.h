/* The shortlist: the ranks of a few tokens in fast memory, gathered, sorted and summed. */
#ifndef TD_CORE_LIST_H
#define TD_CORE_LIST_H

#include "core/span.h"
#include "core/weight.h"

#define TD_SORT_BY_COUNTING 128 /* up to here, n^2 independent comparisons beat a network */

/* Queues the groups that may hold a rank of `lo` or more. */
TD_INLINE uint32_t td_queue_reaching(td_row *row, td_rank lo) {
    return td_queue(row, row->summary.max, td_rank_value(lo));
}

/* Writes the ranks in `range`, from the queued groups, in no order. Returns how many there are,
 * or any number above `room` if they do not fit. */
TD_INLINE uint32_t td_gather(const td_row *row, uint32_t queued, td_range range, td_rank *to,
                             uint32_t room) {
    uint32_t claims = 0, at = 0;
    TD_EACH_QUEUED (g, row, queued) {
        if (!td_group_reaches(row, g, range.lo))
            continue;
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        TD_EACH_BIT (j, td_values_within(row, g, span, range)) {
            td_rank rank = td_rank_at(row, g, span, j);
            if (td_within(range, rank) && (at = td_claim(&claims)) < room)
                to[at] = rank;
        }
        if (at >= room)
            break;
    }
    return td_team_claimed(&claims);
}

TD_APART uint32_t td_gather_range(td_row *row, td_range range, td_rank *to, uint32_t room) {
    return td_gather(row, td_queue_reaching(row, range.lo), range, to, room);
}

TD_INLINE void td_order_pair(td_rank *ranks, uint32_t first, uint32_t second) {
    td_rank a = ranks[first], b = ranks[second];
    ranks[first] = TD_MAX(a, b);
    ranks[second] = TD_MIN(a, b);
}

/* A bitonic network: in place, in any memory, for any n and any size of team. All its pairs point
 * one way, so the items that would pad n to a power of two never move and can be left out. */
TD_APART void td_sort_in_place(td_rank *ranks, uint32_t n) {
    for (uint32_t half = 1; half < n; half *= 2) {
        for (uint32_t gap = half; gap > 0; gap /= 2) {
            uint32_t mirror = gap == half ? 2 * gap - 1 : gap;
            TD_SHARE (pair, ((n + 2 * gap - 1) & ~(2 * gap - 1)) / 2) {
                uint32_t first = pair + (pair & ~(gap - 1)), second = first ^ mirror;
                if (second < n)
                    td_order_pair(ranks, first, second);
            }
            td_team_sync();
        }
    }
}

/* The shortlist's second half, while it holds ranks that wait to be sorted. */
TD_INLINE td_rank *td_unsorted(const td_row *row) {
    return td_list(row) + row->list_size;
}

/* Sorts n ranks from td_unsorted into the shortlist, best first. */
TD_INLINE void td_sort(const td_row *row, uint32_t n) {
    const td_rank *from = td_unsorted(row);
    td_rank *list = td_list(row);
    if (n > TD_SORT_BY_COUNTING) {
        TD_SHARE (i, n)
            list[i] = from[i];
        td_team_sync();
        td_sort_in_place(list, n);
        return;
    }
#if TD_LANES > 1 /* vectors count for 16 ranks at once, with no sum across lanes */
    if (!row->ids.data) {
        for (size_t i = 0; i < n; i += 16) {
            int64_t before[16] = {0};
            for (size_t j = 0; j < n; j++) {
#pragma omp simd
                for (size_t k = 0; k < 16; k++)
                    before[k] -= from[j] > from[i + k] ? -1 : 0;
            }
            for (size_t k = 0; k < TD_MIN(16, n - i); k++)
                list[before[k]] = from[i + k];
        }
        return;
    }
#endif
    for (uint32_t i = td_member() / TD_PARTS; i < n; i += td_members() / TD_PARTS) {
        td_rank mine = from[i];
        int64_t before = 0;
        /* An id listed twice gives equal ranks, which must not share a place. */
        if (row->ids.data) {
            for (uint32_t j = td_member() % TD_PARTS; j < i; j += TD_PARTS)
                before += from[j] == mine;
        }
        for (uint32_t j = td_member() % TD_PARTS; j < n; j += TD_PARTS)
            before += from[j] > mine;
        before = (int)td_group_sum((float)before);
        if (td_member() % TD_PARTS == 0)
            list[before] = mine;
    }
    td_team_sync();
}

/* Fills td_sums with the running sum of the weights of the first n. So short a sum of float64
 * errs by less than 2^-42. */
TD_INLINE void td_sum_weights(const td_row *row, td_scale scale, uint32_t n) {
    const td_rank *list = td_list(row);
    double *sums = td_sums(row), mine = 0, total = 0;
    td_stretch stretch = td_my_stretch(n);
    for (uint32_t i = stretch.start; i < stretch.end; i++)
        sums[i] = td_weight(scale, td_rank_value(list[i]));
    for (uint32_t i = stretch.start; i < stretch.end; i++)
        mine += sums[i];
    double running = td_team_scan(mine, &total);
    for (uint32_t i = stretch.start; i < stretch.end; i++)
        sums[i] = running += sums[i];
    td_team_sync();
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
