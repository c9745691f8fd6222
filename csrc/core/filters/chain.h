/* The contract's filters, in each of its orders. */
#ifndef TD_CORE_FILTERS_CHAIN_H
#define TD_CORE_FILTERS_CHAIN_H

#include "core/filters/cutoffs.h"
#include "core/filters/cuts.h"
#include "core/filters/nucleus.h"
#include "core/filters/sigma.h"
#include "core/filters/typical.h"
#include "core/filters/xtc.h"
#include "core/plan/plan.h"
#include "core/row/row.h"
#include "core/row/weight.h"
#include "core/select/select.h"

/* What the filters leave: the kept set, less whatever lies outside a nucleus still to be cut. */
typedef struct td_filtered {
    td_kept kept;
    td_nucleus pending;
} td_filtered;

TD_INLINE td_kept td_apply_min_p(td_row *row, td_kept kept, td_scale scale) {
    float min_p = row->settings.min_p;
    return min_p > 0 ? td_keep_from(row, kept, td_weight_floor(scale, min_p * TD_SLACK)) : kept;
}

/* Those that follow top-p and min-p. */
TD_NOINLINE td_kept td_apply_last_filters(td_row *row, td_kept kept) {
    const td_settings *settings = &row->settings;
    if (settings->typical_p < 1 && row->plan->order != TD_TEMPERATURE_LAST)
        kept = td_apply_typical(row, kept);
    if (settings->epsilon_cutoff > 0)
        kept = td_apply_cutoff(row, kept, settings->epsilon_cutoff, false);
    if (settings->eta_cutoff > 0)
        kept = td_apply_cutoff(row, kept, settings->eta_cutoff, true);
    return settings->xtc_probability > 0 ? td_apply_xtc(row, kept) : kept;
}

/* With `defer`, a top-p cut that would take passes over the row is left pending. */
TD_INLINE td_filtered td_filter(const td_plan *plan, td_row *row, td_kept kept, td_scale scale,
                                bool defer) {
    const td_settings *settings = &row->settings;
    const bool keep_ties = plan->ties == TD_TIES_KEEP;
    td_nucleus nucleus = {kept.range, INT64_MAX, 0, scale};
    const bool research = plan->research && !row->greedy && td_research_is_on(settings);
    if (research && settings->top_n_sigma > 0)
        kept = td_apply_sigma(row, kept);
    if (plan->order == TD_MIN_P_FIRST && !row->greedy)
        kept = td_apply_min_p(row, kept, scale);
    if (row->greedy || settings->top_k > 0)
        kept = td_keep_first(row, kept, settings->top_k,
                             !row->greedy && plan->ties != TD_TIES_LOWEST_ID, true);
    if (row->greedy) {
        td_filtered greedy = {kept, nucleus};
        return greedy;
    }
    if (research && settings->typical_p < 1 && plan->order == TD_TEMPERATURE_LAST) {
        kept = td_apply_typical(row, kept);
        nucleus.scale = scale = td_filter_scale(row, kept);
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
        if (!defer || research || !td_can_test_nucleus(row) || td_is_listed(kept)) {
            kept = td_cut_nucleus(row, kept, nucleus, keep_ties);
            nucleus.share = 0;
        }
    }
    /* Each filter keeps a prefix, so min-p need not wait for a pending cut. */
    if (plan->order != TD_MIN_P_FIRST)
        kept = td_apply_min_p(row, kept, scale);
    if (research)
        kept = td_apply_last_filters(row, kept);
    td_filtered filtered = {kept, nucleus};
    return filtered;
}

#endif
