/* Runs rows on one thread: the summary loop, then the finish. Each instruction set's file includes
 * this after its primitives. */
#ifndef TD_CPU_ROWS_H
#define TD_CPU_ROWS_H

#include "cpu/isa.h"
#include "cpu/team.h"

#include "core/finish.h"

#define TD_READ_AHEAD 2048 /* bytes; Zen 3's own prefetcher falls behind on rows in main memory */

/* Whole groups of packed input with no edit but masks. The flags in `how` are constants. */
TD_INLINE void td_stream_as(const td_row *row, td_summariser how, td_type type, bool masked,
                            uint32_t start, uint32_t end) {
    const char *group = td_item(&row->input, start * TD_GROUP - row->skew);
    for (uint32_t g = start; g < end; g++, group += (ptrdiff_t)TD_GROUP * td_type_size(type)) {
        float buffer[TD_SPAN];
        for (int line = 0; line < TD_GROUP * td_type_size(type); line += 64)
            __builtin_prefetch((const void *)((uintptr_t)group + TD_READ_AHEAD + line));
        const float *span = td_load_packed(group, type, buffer);
        if (masked) {
            td_keep(td_allowed(row, g), span, -INFINITY, buffer);
            span = buffer;
        }
        td_summarise_span(how, g, span);
    }
}

TD_INLINE void td_stream_type(const td_row *row, td_type type, uint32_t start, uint32_t end) {
    td_summariser how = td_make_summariser(row, row->summary);
    if (row->edited) {
        how.logits = true;
        how.weighed = false;
        td_stream_as(row, how, type, true, start, end);
    } else if (how.logits) {
        how.weighed = false;
        td_stream_as(row, how, type, false, start, end);
    } else {
        td_stream_as(row, how, type, false, start, end);
    }
}

TD_APART void td_stream(const td_row *row, uint32_t start, uint32_t end) {
    if (row->input.type == TD_FLOAT32)
        td_stream_type(row, TD_FLOAT32, start, end);
    else
        td_stream_type(row, row->input.type, start, end);
}

TD_INLINE void td_summarise_row(const td_row *row) {
    td_stretch whole = td_streamable(row, 0, row->groups);
    if (whole.start < whole.end)
        td_stream(row, whole.start, whole.end);
    td_summarise_rest(row, row->summary, whole, 0, row->groups);
    const td_summary summary = row->summary;
    const float blank = row->blank;
    for (size_t g = row->groups; g < (row->groups + TD_SPAN - 1) / TD_SPAN * TD_SPAN; g++) {
        summary.max[g] = blank;
        summary.mass[g] = summary.bound[g] = 0;
    }
}

#if TD_LANES > 1
/* td_time_groups for draw 0, in whole vectors. Compilers spend most of that loop on packing and
 * unpacking products, so here each word of Philox stays in the low half of a td_wide's lane. */
TD_APART void td_time_row(const td_row *row) {
    static const uint32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const td_noise noise = td_row_noise(row, 0);
    const td_wide zero = {0};
    td_wide keys[10][2];
    for (uint32_t round = 0; round < 10; round++) {
        keys[round][0] = zero + ((uint32_t)noise.seed + round * 0x9E3779B9);
        keys[round][1] = zero + ((uint32_t)(noise.seed >> 32) + round * 0xBB67AE85);
    }
    td_ivec index;
    memcpy(&index, lanes, sizeof index);
    index += row->first_id / TD_GROUP;
    float *to = row->summary.bound;
    for (const float *end = to + row->groups; to < end;) {
        td_wide r0[TD_CHAINS], r1[TD_CHAINS], r2[TD_CHAINS], r3[TD_CHAINS];
        TD_EACH_CHAIN(i) {
            r0[i] = (td_wide)(index + (uint32_t)(i / 2 * TD_LANES)) >> i % 2 * 32;
            r1[i] = zero + noise.stream;
            r2[i] = zero + noise.step;
            r3[i] = zero + noise.lane;
        }
        TD_UNROLL
        for (int round = 0; round < 10; round++) {
            TD_EACH_CHAIN(i) {
                td_wide a = td_wide_product(r0[i], 0xD2511F53);
                td_wide b = td_wide_product(r2[i], 0xCD9E8D57);
                r0[i] = b >> 32 ^ (r1[i] ^ keys[round][0]);
                r2[i] = a >> 32 ^ (r3[i] ^ keys[round][1]);
                r1[i] = b;
                r3[i] = a;
            }
        }
        TD_UNROLL
        for (int i = 0; i < TD_CHAINS; i += 2, to += TD_LANES, index += TD_LANES) {
            td_ivec words = (td_ivec)((r0[i] & UINT32_MAX) | r0[i + 1] << 32);
            td_vec_store(to, (td_vec_from_ints(words >> 1) + 0x1p-22f) * (0x1p-31f / TD_GROUP));
        }
    }
}
#else
TD_INLINE void td_time_row(const td_row *row) {
    td_time_groups(row, row->summary.bound, 0, 0, row->groups);
}
#endif

/* Writes a bit for each entry of the window, set if its token may lie in a group that reaches
 * `floor`. Returns how many are set. */
TD_INLINE int64_t td_sift_window(const td_row *row, td_view history, td_type type,
                                 td_stretch window, float floor, td_bits *to) {
    const float *max = row->summary.max;
    const uint32_t first = row->first_id / TD_GROUP, last = row->groups - 1;
    int64_t count = 0;
    for (size_t start = window.start; start < window.end; start += TD_SPAN) {
        const int n = (int)TD_MIN(window.end - start, TD_SPAN);
        const char *item = td_item(&history, (uint32_t)start);
        float maxima[TD_SPAN];
        if (n < TD_SPAN)
            memset(maxima, 0, sizeof maxima);
        TD_UNROLL
        for (int j = 0; j < n; j++, item += history.stride) {
            uint32_t g = (uint32_t)td_load_integer(item, type) / TD_GROUP - first;
            maxima[j] = max[TD_MIN(g, last)];
        }
        *to = td_reach(maxima, floor) & TD_WHOLE_SPAN >> (TD_SPAN - n);
        count += td_count_bits(*to++);
    }
    return count;
}

/* Penalties that only lower cannot lift a token into the top k. So it is enough to patch the best
 * groups, if k of them then still beat all the others. If not, td_finish patches the whole row. */
TD_APART void td_patch_best(const td_plan *plan, td_row *row) {
    const td_settings *settings = &row->settings;
    const int64_t k = row->greedy ? 1 : TD_MAX(settings->top_k, settings->min_keep);
    bool only_top_k_counts = (row->greedy || (settings->top_k > 0 && plan->order != TD_JOINT)) &&
                             (!plan->reports || plan->logprobs_of == TD_OF_KEPT);
    if (!only_top_k_counts || k > TD_PARTITIONS * 3 / 4 || row->ids.data || plan->bias_ids.length ||
        !td_penalties_lower(settings))
        return;
    const td_view history = td_view_of(row, &plan->history);
    const td_stretch window = td_window(row, history);
    if (window.start == window.end || (window.end - window.start) / TD_SPAN >= 2 * row->list_size)
        return;
    const float floor =
        td_partition_floor(row, (uint32_t)TD_MIN(k + k / 2 + 16, TD_PARTITIONS * 7 / 8));
    td_bits *sifted = (td_bits *)td_list(row);
    const int64_t entries = history.type == TD_INT64
                                ? td_sift_window(row, history, TD_INT64, window, floor, sifted)
                                : td_sift_window(row, history, history.type, window, floor, sifted);
    td_patcher to = td_clear_patches(row, entries);
    for (uint32_t start = window.start; start < window.end; start += TD_SPAN) {
        TD_EACH_BIT (j, *sifted++) {
            const uint32_t at = start + (uint32_t)j;
            td_add_patch(&to, td_load_integer(td_item(&history, at), history.type), TD_SEEN,
                         at >= settings->prompt_length);
        }
    }
    td_mend_summary(row);
    if (floor > -INFINITY && td_queue(row, row->summary.max, floor) < k)
        row->patch_mask = 0;
}

TD_INLINE bool td_run_each(const td_plan *plan, char *workspace, uint32_t start, uint32_t end) {
    td_row row;
    bool good = true;
    td_attach(plan, &row, workspace, NULL);
    for (uint32_t number = start; number < end; number++) {
        td_open(plan, number, &row);
        /* An exponential for each token costs several reads of the row, and most draws can do
         * without. */
        row.weighed &= !row.logits;
        td_summarise_row(&row);
        if (td_needs_patches(plan, &row))
            td_patch_best(plan, &row);
        if (row.races)
            td_time_row(&row);
        good &= td_finish(plan, &row, row.races);
    }
    return good;
}

#endif
