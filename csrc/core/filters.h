/* The contract's filters, in each of its orders. */
#ifndef TD_CORE_FILTERS_H
#define TD_CORE_FILTERS_H

#include "core/nucleus.h"
#include "core/open.h"

/* What the filters leave: the kept set, less whatever lies outside a nucleus still to be cut. */
typedef struct td_filtered {
    td_kept kept;
    td_nucleus pending;
} td_filtered;

/* The rank down to which min_keep protects tokens from a filter that keeps the best anyway. */
TD_INLINE td_rank td_guard(td_row *row, td_kept *kept) {
    return row->settings.min_keep > 1 ? td_select(row, kept, row->settings.min_keep, false)
                                      : INT64_MAX;
}

/* Keeps the first max(m, min_keep), and of a greedy row the first. */
TD_INLINE td_kept td_keep_first(td_row *row, td_kept kept, int64_t m, bool keep_ties, bool hot) {
    td_rank lo = td_select(row, &kept, row->greedy ? 1 : TD_MAX(m, row->settings.min_keep), hot);
    return td_cut(row, kept, td_spare(lo, INT64_MAX, keep_ties));
}

/* Keeps the tokens whose weight reaches `weight`. */
TD_APART td_kept td_keep_heavy(td_row *row, td_kept kept, td_scale scale, double weight) {
    const bool keep_ties = row->plan->ties == TD_TIES_KEEP;
    if (weight > 1)
        return td_keep_first(row, kept, 0, keep_ties, false);
    td_rank guard = td_guard(row, &kept);
    return td_cut(row, kept, td_spare(td_weight_floor(scale, weight), guard, keep_ties));
}

TD_INLINE td_kept td_apply_min_p(td_row *row, td_kept kept, td_scale scale) {
    float min_p = row->settings.min_p;
    return min_p > 0 ? td_keep_heavy(row, kept, scale, min_p * TD_SLACK) : kept;
}

/* With `defer`, a top-p cut that would take passes over the row is left pending. */
TD_INLINE td_filtered td_filter(const td_plan *plan, td_row *row, td_kept kept, td_scale scale,
                                bool defer) {
    const td_settings *settings = &row->settings;
    const bool keep_ties = plan->ties == TD_TIES_KEEP;
    td_nucleus nucleus = {kept.range, INT64_MAX, 0, scale};
    if (plan->order == TD_MIN_P_FIRST && !row->greedy)
        kept = td_apply_min_p(row, kept, scale);
    if (row->greedy || settings->top_k > 0)
        kept = td_keep_first(row, kept, settings->top_k,
                             !row->greedy && plan->ties != TD_TIES_LOWEST_ID, true);
    if (row->greedy) {
        td_filtered greedy = {kept, nucleus};
        return greedy;
    }
    if (settings->top_p <= 0) {
        kept = td_keep_first(row, kept, 0, keep_ties, false);
    } else if (settings->top_p < 1) {
        if (plan->order != TD_JOINT)
            nucleus.base = kept.range;
        if (!td_is_listed(kept) && !td_covers_row(row, kept.range))
            kept = td_try_listing(row, kept, row->list_size);
        nucleus.guard = td_guard(row, &kept);
        nucleus.share = settings->top_p * TD_SLACK;
        if (!defer || !td_can_test_nucleus(row) || td_is_listed(kept)) {
            kept = td_cut_nucleus(row, kept, nucleus, keep_ties);
            nucleus.share = 0;
        }
    }
    /* Each filter keeps a prefix, so min-p need not wait for a pending cut. */
    if (plan->order != TD_MIN_P_FIRST)
        kept = td_apply_min_p(row, kept, scale);
    td_filtered filtered = {kept, nucleus};
    return filtered;
}

#endif
