/* A short cut through a history, for rows of which only the top k count. */
#ifndef TD_CPU_PENALTIES_H
#define TD_CPU_PENALTIES_H

#include "core/patches.h"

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
#pragma GCC unroll 8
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
    if (!only_top_k_counts || row->groups < TD_PARTITIONS || k > TD_PARTITIONS * 3 / 4 ||
        row->ids.data || plan->bias_ids.length || !td_penalties_lower(settings))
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

#endif
