/* Top-p: the exact cut, and a test of one token that spares it. */
#ifndef TD_CORE_FILTERS_NUCLEUS_H
#define TD_CORE_FILTERS_NUCLEUS_H

#include "core/filters/cuts.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/select.h"
#include "core/select/totals.h"

/* The tokens that have less than `share` of the weight of `base` before them, and those that reach
 * `guard`. A share of 0 stands for no top-p at all. */
typedef struct td_nucleus {
    td_range base;
    td_rank guard; /* of the min_keep-th token */
    double share;
    td_scale scale;
} td_nucleus;

/* A rough total settles most cuts that fall near the top. TD_NO_RANK if it does not. */
TD_INLINE td_rank td_try_rough_cut(td_row *row, td_kept *kept, td_nucleus nucleus) {
    td_kept base = td_unlisted(*kept);
    base.range = nucleus.base;
    double total = td_mass_of(row, base, nucleus.scale, false, true);
    double target = nucleus.share * total;
    for (uint32_t m = TD_FEW_BEST; m <= row->list_size; m *= 10) {
        *kept = td_list_more(row, *kept, m);
        td_sum_weights(row, nucleus.scale, kept->listed);
        uint32_t early = td_place_reaching(row, kept->listed, target * (1 - TD_ROUGH));
        uint32_t late = td_place_reaching(row, kept->listed, target * (1 + TD_ROUGH));
        if (early != late)
            break;
        if (late < kept->listed)
            return td_list(row)[late];
        if (td_is_listed(*kept))
            return kept->range.lo;
        /* Not even ten times as many, each as heavy as the last, would reach the target. */
        double last = td_weight(nucleus.scale, td_rank_value(kept->listed_to));
        if (kept->listed == 0 || td_sums(row)[kept->listed - 1] + 4 * m * last < target)
            break;
    }
    return TD_NO_RANK;
}

TD_NOINLINE td_kept td_cut_nucleus_slowly(td_row *row, td_kept kept, td_nucleus nucleus) {
    td_rank lo = TD_NO_RANK;
    if (!row->exact && row->count > row->list_size)
        lo = td_try_rough_cut(row, &kept, nucleus);
    if (lo == TD_NO_RANK) {
        kept = td_unlisted(kept);
        lo = td_select_by_mass(row, nucleus.base, nucleus.scale, nucleus.share);
    }
    return td_cut(row, kept, td_spare(lo, nucleus.guard, row->plan->ties == TD_TIES_KEEP));
}

TD_INLINE bool td_base_is_listed(td_kept kept, td_nucleus nucleus) {
    return td_is_listed(kept) && nucleus.base.lo == kept.range.lo;
}

TD_INLINE td_kept td_cut_nucleus(td_row *row, td_kept kept, td_nucleus nucleus, bool keep_ties) {
    if (!td_base_is_listed(kept, nucleus) || kept.listed == 0)
        return td_cut_nucleus_slowly(row, kept, nucleus);
    td_sum_weights(row, nucleus.scale, kept.listed);
    double target = nucleus.share * td_sums(row)[kept.listed - 1];
    uint32_t last = td_place_reaching(row, kept.listed - 1, target);
    return td_cut(row, kept, td_spare(td_list(row)[last], nucleus.guard, keep_ties));
}

typedef enum td_verdict { TD_INSIDE, TD_OUTSIDE, TD_TOO_CLOSE } td_verdict;

/* For a rough weight between `least` and `most` before a token, and a rough target. */
TD_INLINE td_verdict td_compare_roughly(double least, double most, double target) {
    if (most * (1 + TD_ROUGH) < target * (1 - TD_ROUGH))
        return TD_INSIDE;
    return least * (1 - TD_ROUGH) >= target * (1 + TD_ROUGH) ? TD_OUTSIDE : TD_TOO_CLOSE;
}

/* A team of one can do without the summary's masses: see cpu/guess.h. */
#if TD_PARTS == 1
TD_NOINLINE td_verdict td_guess_nucleus(td_row *row, td_nucleus nucleus, td_range before);
#endif

TD_INLINE bool td_can_test_nucleus(const td_row *row) {
    return row->weighed || (TD_PARTS == 1 && row->logits && !row->exact);
}

/* Whether the nucleus has the token of this rank. `total` caches the weight of its base, and
 * starts at 0. */
TD_INLINE td_verdict td_test_nucleus(td_row *row, td_nucleus nucleus, td_rank rank, bool keep_ties,
                                     double *total) {
    td_range before = {(keep_ties ? td_ties_ceiling(rank) : rank) + 1, nucleus.base.hi};
    if (before.lo > TD_MIN(nucleus.guard, before.hi))
        return TD_INSIDE;
#if TD_PARTS == 1
    if (!row->weighed) {
        td_verdict guess = td_guess_nucleus(row, nucleus, before);
        if (guess != TD_TOO_CLOSE)
            return guess;
        if (*total == 0)
            *total = td_rough_mass(row, nucleus.base, nucleus.scale);
        double mass = td_rough_mass(row, before, nucleus.scale);
        return td_compare_roughly(mass, mass, nucleus.share * *total);
    }
#endif
    td_estimate estimate = td_estimate_above(row, nucleus.scale, td_rank_value(rank));
    if (!(estimate.total <= DBL_MAX))
        return TD_TOO_CLOSE;
    if (*total == 0)
        *total = td_covers_row(row, nucleus.base) ? estimate.total
                                                  : td_rough_mass(row, nucleus.base, nucleus.scale);
    double target = nucleus.share * *total;
    td_verdict verdict = td_compare_roughly(estimate.least, estimate.most, target);
    if (verdict != TD_TOO_CLOSE)
        return verdict;
    double mass = td_rough_mass(row, before, nucleus.scale);
    return td_compare_roughly(mass, mass, target);
}

#endif
