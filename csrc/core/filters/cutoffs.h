/* The research filters. Each takes the kept set, and returns what it keeps of it. */
#ifndef TD_CORE_FILTERS_CUTOFFS_H
#define TD_CORE_FILTERS_CUTOFFS_H

#include "core/draw/race.h"
#include "core/filters/cuts.h"
#include "core/filters/typical.h"
#include "core/row/open.h"

#define TD_SIGMA_DEPTH 0x1p13 /* a value further below the best is a mask, and no part of sd */

TD_INLINE td_scale td_filter_scale(const td_row *row, td_kept kept) {
    return td_make_scale(row->logits, kept.max, td_filter_temperature(row->plan, &row->settings));
}

TD_NOINLINE td_kept td_apply_sigma(td_row *row, td_kept kept) {
    const td_scale scale = td_make_scale(row->logits, kept.max, 1);
    const td_range unmasked = {td_log_weight_floor(scale, -TD_SIGMA_DEPTH), INT64_MAX};
    const double deviation = td_deviation(row, td_meet(kept.range, unmasked), scale);
    const double reach = deviation > 0 ? row->settings.top_n_sigma * deviation / TD_SLACK : 0;
    return td_keep_from(row, kept, td_log_weight_floor(scale, -reach));
}

/* Filters that need totals are quicker, and exact, on a list. */
TD_INLINE td_kept td_list_if_few(td_row *row, td_kept kept) {
    const bool few = row->count <= TD_SORT_BY_COUNTING || !td_covers_row(row, kept.range);
    return few ? td_try_listing(row, kept, row->list_size) : kept;
}

TD_NOINLINE td_kept td_apply_typical(td_row *row, td_kept kept) {
    kept = td_list_if_few(row, kept);
    const td_range range = td_typical_range(row, &kept, td_filter_scale(row, kept));
    return td_drop_above(row, td_cut(row, kept, range.lo), range.hi);
}

/* Where P reaches `share` times s, or with `by_entropy` the lesser of that and sqrt(share) exp(-H).
 * Rough totals settle it unless a token lies within their error. */
TD_NOINLINE td_rank td_share_floor(td_row *row, td_kept kept, double share, bool by_entropy) {
    const td_scale scale = td_filter_scale(row, kept);
    for (bool exact = row->exact || td_is_listed(kept); share > 0; exact = true) {
        double weight = 0, margin = 2 * TD_ROUGH;
        if (by_entropy) {
            const td_totals totals = td_mass_and_moment(row, kept, scale, exact);
            const double centre = td_centre(totals), by_centre = sqrt(share) * td_exp(centre);
            weight = TD_MIN(share * totals.mass, by_centre) * TD_SLACK;
            margin += td_centre_margin(centre);
        } else {
            weight = share * td_mass_of(row, kept, scale, exact, true) * TD_SLACK;
        }
        if (exact)
            return td_weight_floor(scale, weight);
        const td_range close = {td_weight_floor(scale, weight * (1 - margin)),
                                td_weight_floor(scale, weight * (1 + margin)) - 1};
        if (td_gather_range(row, td_meet(kept.range, close), td_unsorted(row), 1) == 0)
            return close.lo;
    }
    return kept.range.lo;
}

TD_NOINLINE td_kept td_apply_cutoff(td_row *row, td_kept kept, double share, bool by_entropy) {
    kept = td_list_if_few(row, kept);
    return td_keep_from(row, kept, td_share_floor(row, kept, share, by_entropy));
}

TD_NOINLINE td_kept td_apply_xtc(td_row *row, td_kept kept) {
    if (td_coin(row, TD_KIND_XTC) >= row->settings.xtc_probability)
        return kept;
    kept = td_list_if_few(row, kept);
    const td_range any = {td_share_floor(row, kept, row->settings.xtc_threshold, false), INT64_MAX};
    const td_range heavy = td_meet(kept.range, any);
    const uint32_t queued = td_queue_reaching(row, heavy.lo);
    td_rank last = INT64_MAX;
    double count = 0;
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        TD_EACH_BIT (j, td_ranks_within(row, g, span, heavy)) {
            const td_rank rank = td_rank_at(row, g, span, j);
            last = TD_MIN(last, rank);
            count++;
        }
    }
    const double dropped = td_team_sum(count) - 1;
    if (dropped < 1 || (row->settings.min_keep > 1 &&
                        td_kept_totals(row, kept, td_filter_scale(row, kept)).count - dropped <
                            (double)row->settings.min_keep))
        return kept;
    return td_drop_above(row, kept, ~td_team_max(~last));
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

#endif
