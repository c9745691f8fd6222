/* Sorting many ranks, a digit at a time. */
#ifndef TD_CPU_RADIX_H
#define TD_CPU_RADIX_H

#include "core/output/logprobs.h"
#include "core/row/team.h"
#include "core/select/sort.h"
#include "cpu/team.h"

#define TD_WIDEST_DIGIT 11 /* bits */

TD_INLINE uint32_t td_digit(td_rank rank, int shift, int bits) {
    return (uint32_t)(((uint64_t)rank ^ INT64_MAX) >> shift) % (1u << bits);
}

/* Returns which of the two arrays has the result. Each round keeps the order of equals, so ids that
 * come in order need none. */
TD_INLINE td_rank *td_sort_by_digits(const td_row *row, td_rank *from, td_rank *to, uint32_t n,
                                     int bits) {
    td_rank differing = 0;
    bool ordered = true;
    for (size_t i = 1; i < n; i++) {
        differing |= from[i] ^ from[0];
        ordered &= (uint32_t)from[i] <= (uint32_t)from[i - 1];
    }
    for (int shift = ordered ? 32 : 0;
         shift < 64 && !(bits == TD_WIDEST_DIGIT && TD_MUST_STOP(row->plan)); shift += bits) {
        if (((uint64_t)differing >> shift) % (1u << bits) == 0)
            continue;
        uint32_t places[1 << TD_WIDEST_DIGIT];
        memset(places, 0, sizeof *places << bits);
        for (size_t i = 0; i < n; i++)
            places[td_digit(from[i], shift, bits)]++;
        for (uint32_t digit = 0, start = 0; digit < 1u << bits; digit++) {
            const uint32_t count = places[digit];
            places[digit] = start;
            start += count;
        }
        for (size_t i = 0; i < n; i++) {
            const td_rank rank = from[i];
            const uint32_t place = places[td_digit(rank, shift, bits)]++;
            to[TD_MIN(place, n - 1)] = rank; /* even if the results change during the call */
        }
        td_rank *const sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

TD_NOINLINE void td_sort_many(const td_row *row, td_rank *ranks, uint32_t n) {
    const td_rank *sorted =
        td_sort_by_digits(row, ranks, (td_rank *)td_room(row), n, TD_WIDEST_DIGIT);
    if (sorted != ranks)
        memcpy(ranks, sorted, n * sizeof *ranks);
}

TD_NOINLINE void td_sort_list(const td_row *row, uint32_t n) {
    const td_rank *sorted = td_sort_by_digits(row, td_unsorted(row), td_list(row), n, 8);
    if (sorted != td_list(row))
        memcpy(td_list(row), sorted, n * sizeof *sorted);
}

#endif
