/* A short cut through a history, for rows of which only the top k count. */
#ifndef TD_CPU_PENALTIES_H
#define TD_CPU_PENALTIES_H

#include "core/edits/history.h"
#include "core/edits/logit.h"
#include "core/edits/patches.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/summary/mend.h"

/* Writes a bit for each entry of the window, set if its token may lie in a group that reaches
 * `floor`. */
TD_INLINE void td_sift_window(const td_row *row, td_window window, td_type type, float floor,
                              td_bits *to) {
    const float *max = row->summary.max;
    const uint32_t first = row->first_id / TD_GROUP, last = row->groups - 1;
    for (size_t start = window.start; start < window.end; start += TD_SPAN) {
        const int n = (int)TD_MIN(window.end - start, TD_SPAN);
        const char *item = td_item(&window.ids, (uint32_t)start);
        float maxima[TD_SPAN];
        if (n < TD_SPAN)
            memset(maxima, 0, sizeof maxima);
#pragma GCC unroll 8
        for (int j = 0; j < n; j++, item += window.ids.stride) {
            uint32_t g = (uint32_t)td_load_integer(item, type) / TD_GROUP - first;
            maxima[j] = max[TD_MIN(g, last)];
        }
        *to++ = td_reach(maxima, floor) & TD_WHOLE_SPAN >> (TD_SPAN - n);
    }
}

#define TD_EACH_SIFTED(at, window, sifted)                                                   \
    for (uint32_t first_ = (window).start, at = 0; first_ < (window).end; first_ += TD_SPAN) \
        TD_EACH_BIT (j_, (sifted)[(first_ - (window).start) / TD_SPAN])                      \
            if ((at) = first_ + (uint32_t)j_, true)

/* Penalties that only lower cannot lift a token into the top k. So it is enough to patch the best
 * groups, if k of them then still beat all the others. If not, td_finish patches the whole row. */
TD_NOINLINE void td_patch_best(const td_plan *plan, td_row *row) {
    const td_settings *settings = &row->settings;
    const int64_t k = row->greedy ? 1 : TD_MAX(settings->top_k, settings->min_keep);
    bool only_top_k_counts = (row->greedy || (settings->top_k > 0 && plan->order != TD_JOINT)) &&
                             (!plan->reports || plan->logprobs_of == TD_OF_KEPT);
    if (!only_top_k_counts || row->groups < TD_PARTITIONS || k > TD_FEW_BEST || row->ids.data ||
        plan->bias_ids.length || !td_penalties_lower(settings) || td_repeats_are_on(settings) ||
        (!row->greedy && settings->top_n_sigma > 0))
        return;
    td_window windows[2];
    td_penalty_windows(row, windows);
    const td_window window = windows[0], drafts = windows[1];
    if (window.start == window.end)
        return;
    const float floor =
        td_partition_floor(row, (uint32_t)TD_MIN(k + k / 2 + 16, TD_PARTITIONS * 7 / 8));
    td_bits *sifted = (td_bits *)row->queue;
    if (window.ids.type == TD_INT64)
        td_sift_window(row, window, TD_INT64, floor, sifted);
    else
        td_sift_window(row, window, window.ids.type, floor, sifted);
    const td_patcher to = td_start_patches(row);
    TD_EACH_SIFTED (at, window, sifted)
        td_touch(&to, td_id_at(&window.ids, at));
    TD_WALK_WINDOW(drafts, drafts.ids.type, 1, td_touch(&to, id))
    td_number_patches(row, to);
    TD_WALK_WINDOW(drafts, drafts.ids.type, 1, td_count_entry(&to, id, occurs))
    TD_EACH_SIFTED (at, window, sifted)
        td_count_entry(&to, td_id_at(&window.ids, at), at >= window.prompt_length);
    td_mend_summary(row, to.lazy, row->summary, (td_stretch){0, row->groups});
    if (floor > -INFINITY && td_queue(row, row->summary.max, floor) < k)
        row->patched = false;
}

#endif
