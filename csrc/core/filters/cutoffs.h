/* Epsilon and eta, which cut at a share of the kept weight. */
#ifndef TD_CORE_FILTERS_CUTOFFS_H
#define TD_CORE_FILTERS_CUTOFFS_H

#include "core/filters/cuts.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/totals.h"

/* Where P reaches `share` times s, or with `by_entropy` the lesser of that and sqrt(share) exp(-H).
 * Rough totals settle it unless a token lies within their error. */
TD_NOINLINE td_rank td_share_floor(td_row *row, td_kept kept, double share, bool by_entropy) {
    const td_scale scale = td_filter_scale(row, kept.max);
    for (bool exact = TD_ON(row, EXACT) || td_is_listed(kept); share > 0; exact = true) {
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

#endif
