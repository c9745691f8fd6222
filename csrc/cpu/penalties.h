/* Patches a row that is summarised already, and mends the summary. */
#ifndef TD_CPU_PENALTIES_H
#define TD_CPU_PENALTIES_H

#include "core/edits/history.h"
#include "core/edits/logit.h"
#include "core/edits/patches.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/summary/summary.h"

/* Where patches only lower and there are no masses, a group needs mending only if its max is
 * touched. */
TD_INLINE bool td_can_mend_lazily(const td_row *row) {
    return td_has_only(row, TD_AS_GIVEN | TD_HISTORY_EDITS | TD_MASKS) && !row->weighed &&
           td_penalties_lower(&row->settings);
}

TD_INLINE void td_mend_summary(td_row *row, bool lazily) {
    if (lazily) {
        td_summarise_marked(row, row->scratch.stale, 1);
        return;
    }
    const td_summariser how = td_make_summariser(row);
    for (uint32_t g = 0; g < row->groups; g++) {
        if (td_touched_in(&row->scratch, g) || td_has_twins(row))
            td_summarise_group(row, how, g);
    }
}

/* Writes a bit for each entry of the window, set if its token may lie in a group that reaches
 * `floor`. */
TD_INLINE void td_sift_window(const td_row *row, td_window window, td_type type, float floor,
                              td_bits *to) {
    const float *max = row->scratch.max;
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
 * groups, if k of them then still beat all the others. False if that is not so. */
TD_INLINE bool td_patch_best(td_row *row) {
    const td_features after_top_k = TD_F(TYPICAL) | TD_F(EPSILON) | TD_F(ETA) | TD_F(XTC);
    const td_features served =
        TD_F(GREEDY) | TD_EVERYDAY_FILTERS | after_top_k | TD_F(MIN_P_FIRST) |
        TD_F(TEMPERATURE_LAST) | TD_TIE_RULES | TD_F(PENALTIES) | TD_MASKS | TD_F(DENSE_BIAS) |
        (TD_OUTCOMES & ~(TD_F(UNFILTERED_LOGPROBS) | TD_F(RAW_LOGPROBS))) | TD_SOURCES;
    const td_settings *settings = &row->settings;
    const int64_t k = TD_ON(row, GREEDY) ? 1 : TD_MAX(settings->top_k, settings->min_keep);
    if (!td_has_only(row, served) || !td_has(row, TD_F(GREEDY) | TD_F(TOP_K)) ||
        row->groups < TD_PARTITIONS || k > TD_FEW_BEST || !td_penalties_lower(settings))
        return false;
    td_window windows[2];
    td_penalty_windows(row, windows);
    const td_window window = windows[0], drafts = windows[1];
    if (window.start == window.end)
        return false;
    const float floor =
        td_partition_floor(row, (uint32_t)TD_MIN(k + k / 2 + 16, TD_PARTITIONS * 7 / 8));
    td_bits *sifted = row->scratch.sifted;
    if (window.ids.type == TD_INT64)
        td_sift_window(row, window, TD_INT64, floor, sifted);
    else
        td_sift_window(row, window, window.ids.type, floor, sifted);
    const td_patcher to = td_start_patches(row, td_can_mend_lazily(row));
    TD_EACH_SIFTED (at, window, sifted)
        td_touch(&to, td_id_at(&window.ids, at));
    TD_WALK_WINDOW(drafts, drafts.ids.type, 1, td_touch(&to, id))
    td_number_patches(row, &to);
    TD_WALK_WINDOW(drafts, drafts.ids.type, 1, td_count_entry(&to, id, occurs))
    TD_EACH_SIFTED (at, window, sifted)
        td_count_entry(&to, td_id_at(&window.ids, at), at >= window.prompt_length);
    td_end_patches(row);
    td_mend_summary(row, to.marks_stale);
    return floor == -INFINITY || td_queue(row, row->scratch.max, floor) >= k;
}

TD_NOINLINE void td_patch_row(td_row *row) {
    const bool lazily = td_can_mend_lazily(row);
    if (td_patch_best(row))
        td_note_route(row->plan, TD_ROUTE_best_patched);
    else if (td_build_patches(row, lazily))
        td_mend_summary(row, lazily);
}

#endif
