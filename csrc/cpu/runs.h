/* Reading the tokens that reach a rank in runs of several groups, for loops that are so short that
 * finding each group would cost as much.
 *
 *     td_runs runs;
 *     for (td_start_runs(row, lo, wanted, &runs); td_next_run(row, &runs);) */
#ifndef TD_CPU_RUNS_H
#define TD_CPU_RUNS_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/select/list.h"
#include "cpu/team.h"

#define TD_RUN_GROUPS 16
#define TD_RUN (TD_RUN_GROUPS * TD_GROUP)

typedef struct td_runs {
    const float *values; /* whole spans, in which the tokens that count reach `floor` */
    uint32_t n;
    float floor;
    td_rank lo;
    uint32_t at, queued;
    float buffer[TD_RUN] __attribute__((aligned(64)));
} td_runs;

/* Leaves out the groups that do not reach `wanted`. Overwrites the queue. */
TD_INLINE void td_start_runs(td_row *row, td_rank lo, float wanted, td_runs *runs) {
    runs->lo = lo;
    runs->at = 0;
    runs->queued = td_queue_reaching(row, TD_MAX(lo, td_rank_floor(wanted)));
}

/* Whole groups of float32, with no edits. */
TD_INLINE bool td_is_plain(const td_row *row, uint32_t start, uint32_t end) {
    return !row->edits && row->input.packed && row->input.type == TD_FLOAT32 &&
           td_group_is_whole(row, start) && td_group_is_whole(row, end - 1);
}

TD_NOINLINE bool td_next_run(const td_row *row, td_runs *runs) {
    const uint32_t *queue = row->scratch.queue + runs->at, left = runs->queued - runs->at;
    const uint32_t groups = TD_MIN(left, TD_RUN_GROUPS);
    if (!groups)
        return false;
    const td_rank lo = runs->lo;
    const bool split = lo != td_ties_floor(lo); /* some tokens of the lowest value do not count */
    const uint32_t first = queue[0], last = queue[groups - 1];
    const td_bits ties = split ? td_ties_reaching(row, first, lo) : TD_WHOLE_SPAN;
    const bool alike = !split || (!TD_ON(row, IDS) && (ties == 0 || ties == TD_WHOLE_SPAN) &&
                                  ties == td_ties_reaching(row, last, lo));
    runs->at += groups;
    runs->n = groups * TD_GROUP;
    runs->floor = td_rank_value(alike && !ties ? lo + TD_ONE_VALUE : lo);
    if (alike && last - first == groups - 1 && td_is_plain(row, first, last + 1)) {
        runs->values = (const float *)td_item(&row->input, first * TD_GROUP - row->skew);
        return true;
    }
    runs->values = runs->buffer;
    for (uint32_t i = 0; i < groups; i++) {
        float *to = runs->buffer + (size_t)i * TD_GROUP;
        td_expect_queued(row, runs->at - groups + i, runs->queued);
        const float *span = td_read_span(row, queue[i], to);
        if (!alike) {
            td_keep(td_reach_rank(row, queue[i], span, lo), span, row->blank, to);
        } else if (span != to) {
            TD_EACH_VEC (j)
                td_vec_store(to + j, td_vec_load(span + j));
        }
    }
    return true;
}

/* A hint for the same n places of the next run, in case both lie in the input. */
TD_INLINE void td_expect_next_run(const float *values, size_t n) {
    TD_UNROLL
    for (size_t line = 0; line < n * 4; line += 64)
        __builtin_prefetch((const void *)((uintptr_t)values + TD_RUN * 4 + line));
}

#endif
