/* Sorting ranks, best first. Each team does so on its own. */
#ifndef TD_CORE_SELECT_SORT_H
#define TD_CORE_SELECT_SORT_H

#include "core/row/team.h"

#define TD_SORT_BY_COUNTING 128 /* n^2 comparisons beat buckets up to here, or more in a team */

TD_INLINE void td_order_pair(td_rank *ranks, uint32_t first, uint32_t second) {
    td_rank a = ranks[first], b = ranks[second];
    ranks[first] = TD_MAX(a, b);
    ranks[second] = TD_MIN(a, b);
}

/* A bitonic network: in place, in any memory, for any n and any size of team. `statement` puts the
 * items at `first` and `second` in order. All its pairs point one way, so the items that would pad
 * n to a power of two never move and can be left out. */
#define TD_EACH_SORTED_PAIR(row, n, first, second, ...)                                           \
    for (uint32_t half_ = 1; half_ < (n); half_ *= 2) {                                           \
        for (uint32_t gap_ = half_; gap_ > 0 && !TD_MUST_STOP((row)->plan); gap_ /= 2) {          \
            const uint32_t mirror_ = gap_ == half_ ? 2 * gap_ - 1 : gap_;                         \
            TD_SHARE (pair_, (((n) + 2 * gap_ - 1) & ~(2 * gap_ - 1)) / 2) {                      \
                const uint32_t first = pair_ + (pair_ & ~(gap_ - 1)), second = (first) ^ mirror_; \
                if ((second) < (n))                                                               \
                    __VA_ARGS__                                                                   \
            }                                                                                     \
            td_team_sync();                                                                       \
        }                                                                                         \
    }

TD_NOINLINE void td_sort_in_place(const td_row *row, td_rank *ranks, uint32_t n) {
    TD_EACH_SORTED_PAIR(row, n, first, second, { td_order_pair(ranks, first, second); })
}

/* Buckets divide the ranks from `top` down evenly: by value for logits, since float32's steps crowd
 * around 0, and otherwise by rank. */
typedef struct td_buckets {
    td_rank top;
    double scale;
    bool by_value;
    uint32_t last_id; /* the low word of the lowest rank of a value */
    float steps;      /* of float32, by which td_spread raises a token for each id after it */
} td_buckets;

/* 16-bit values tie so often that they would crowd a bucket. This moves each some way towards the
 * next value, in the order of ranks. */
TD_INLINE td_rank td_spread(td_buckets buckets, td_rank rank) {
    const float steps = (float)((uint32_t)rank - buckets.last_id) * buckets.steps;
    return rank + (td_rank)TD_MIN((uint32_t)steps, UINT16_MAX) * TD_ONE_VALUE;
}

TD_INLINE td_buckets td_plan_spread(const td_row *row) {
    const uint32_t slots = row->groups * TD_GROUP, type = row->input.type;
    const bool as_given = !TD_ON(row, IDS) && !td_reads_through(row, ~(TD_MASKS | TD_F(CEILING)));
    const float gap = !as_given ? 0 : type == TD_BFLOAT16 ? 65000 : type == TD_FLOAT16 ? 8100 : 0;
    const td_buckets buckets = {
        0, 0, false, TD_MIN(row->first_id ^ row->flip, (row->first_id + slots - 1) ^ row->flip),
        gap / (float)slots};
    return buckets;
}

TD_INLINE double td_depth(td_buckets buckets, td_rank rank) {
    return buckets.by_value ? (double)td_rank_value(buckets.top) - td_rank_value(rank)
                            : (double)((uint64_t)buckets.top - (uint64_t)rank);
}

TD_INLINE uint32_t td_bucket_of(td_buckets buckets, td_rank rank) {
    const double bucket = td_depth(buckets, td_spread(buckets, rank)) * buckets.scale;
    return bucket < TD_BINS ? (uint32_t)bucket : 0; /* NaN, if the input changes during the call */
}

TD_INLINE td_buckets td_make_buckets(const td_row *row, const td_rank *ranks, uint32_t n) {
    td_range all = {INT64_MAX, INT64_MIN};
    TD_SHARE (i, n) {
        all.lo = TD_MIN(all.lo, ranks[i]);
        all.hi = TD_MAX(all.hi, ranks[i]);
    }
    td_buckets buckets = td_plan_spread(row);
    all.lo = td_spread(buckets, ~td_team_max(~all.lo));
    buckets.top = td_spread(buckets, td_team_max(all.hi));
    buckets.by_value = row->logits && all.lo < td_ties_floor(buckets.top);
    if (all.lo < buckets.top)
        buckets.scale = (TD_BINS - 0.5) / td_depth(buckets, all.lo);
    return buckets;
}

/* Deals the ranks into buckets, and places each by counting in its own. Overwrites the queue. */
TD_NOINLINE void td_sort_by_buckets(const td_row *row, uint32_t n) {
    td_rank *list = td_list(row), *unsorted = td_unsorted(row);
    uint32_t *ends = row->scratch.buckets, mine = 0, fullest = 0, total = 0;
    TD_SHARE (bucket, TD_BINS)
        ends[bucket] = 0;
    const td_buckets buckets = td_make_buckets(row, unsorted, n); /* which also syncs */
    TD_SHARE (i, n)
        td_atomic_add(&ends[td_bucket_of(buckets, unsorted[i])], 1);
    td_team_sync();
    const td_stretch stretch = td_my_stretch(TD_BINS);
    TD_ROLLED_IN_TEAMS
    for (uint32_t bucket = stretch.start; bucket < stretch.end; bucket++) {
        mine += ends[bucket];
        fullest = TD_MAX(fullest, ends[bucket]);
    }
    uint32_t start = td_team_count(mine, &total);
    TD_ROLLED_IN_TEAMS
    for (uint32_t bucket = stretch.start; bucket < stretch.end; bucket++) {
        const uint32_t size = ends[bucket];
        ends[bucket] = start;
        start += size;
    }
    const bool crowded = td_team_any(fullest > 2 * TD_SORT_BY_COUNTING);
    TD_SHARE (i, n)
        list[td_atomic_add(&ends[td_bucket_of(buckets, unsorted[i])], 1)] = unsorted[i];
    td_team_sync();
    if (crowded) {
        td_sort_in_place(row, list, n);
        return;
    }
    TD_SHARE (i, n) {
        const td_rank rank = list[i];
        const uint32_t bucket = td_bucket_of(buckets, rank), first = bucket ? ends[bucket - 1] : 0;
        uint32_t place = first;
        for (uint32_t j = first; j < i; j++)
            place += list[j] >= rank;
        for (uint32_t j = i + 1, end = ends[bucket]; j < end; j++)
            place += list[j] > rank;
        unsorted[place] = rank;
    }
    td_team_sync();
    TD_SHARE (i, n)
        list[i] = unsorted[i];
    td_team_sync();
}

#if TD_SOLO /* the back end's own way to the same */
TD_NOINLINE void td_sort_list(const td_row *row, uint32_t n);
#else
#define td_sort_list td_sort_by_buckets
#endif

/* Sorts n ranks from td_unsorted into the shortlist, best first. May overwrite the queue. */
TD_INLINE void td_sort(const td_row *row, uint32_t n) {
    const td_rank *from = td_unsorted(row);
    td_rank *list = td_list(row);
    if (n > TD_SORT_BY_COUNTING && (TD_SOLO || n * n > 160 * td_members())) {
        td_sort_list(row, n);
        return;
    }
#if TD_SOLO && TD_LANES > 1 /* vectors count for 16 ranks at once, with no sum across lanes */
    if (!TD_ON(row, IDS)) {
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
    TD_ROLLED_IN_TEAMS
    for (uint32_t i = td_member() / TD_PARTS; i < n; i += td_members() / TD_PARTS) {
        td_rank mine = from[i];
        uint32_t before = 0;
        /* An id listed twice gives equal ranks, which must not share a place. */
        if (TD_ON(row, IDS)) {
            TD_ROLLED_IN_TEAMS
            for (uint32_t j = td_member() % TD_PARTS; j < i; j += TD_PARTS)
                before += from[j] == mine;
        }
        for (uint32_t j = td_member() % TD_PARTS; j < n; j += TD_PARTS)
            before += from[j] > mine;
        before = (uint32_t)td_group_sum((float)before);
        if (td_member() % TD_PARTS == 0)
            list[before] = mine;
    }
    td_team_sync();
}

#endif
