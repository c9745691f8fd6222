/* Top-p: the exact cut, and a test of one token that spares it. */
#ifndef TD_CORE_FILTERS_NUCLEUS_H
#define TD_CORE_FILTERS_NUCLEUS_H

#include "core/filters/cuts.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/by_mass.h"
#include "core/select/kept.h"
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

/* The place in the shortlist at which the nucleus ends, or `listed` if that is further on. A rough
 * total settles most; the rest need the weight of what is not listed, roughly or exactly. */
TD_INLINE uint32_t td_find_listed_cut(td_row *row, uint32_t listed, td_nucleus nucleus,
                                      double total) {
    double margin = total * TD_ROUGH;
    for (int tries = 0;; tries++) {
        const uint32_t early = td_place_reaching(row, listed, nucleus.share * (total - margin));
        if (early == td_place_reaching(row, listed, nucleus.share * (total + margin)) || tries == 2)
            return early;
        const td_range rest = {nucleus.base.lo, td_list(row)[listed - 1] - 1};
        const double light = tries ? 0 : td_rough_totals(row, rest, nucleus.scale).mass;
        total = tries ? td_weigh_around(row, nucleus.base, nucleus.scale, nucleus.base).total
                      : td_sums(row)[listed - 1] + light;
        margin = tries ? 0 : light * TD_ROUGH + total * 0x1p-38;
    }
}

/* In a language model's row, the last token of a nucleus of n weighs about 1 / (2 n) of what the
 * cut drops. So tokens down to these parts of that are listed in turn. */
#define TD_FIRST_PART (1.0 / 320)
#define TD_LAST_PART (1.0 / 3200)

/* The cut, if it falls among the best tokens; else TD_NO_RANK. `total` is rough. */
TD_INLINE td_rank td_try_listed_cut(td_row *row, td_kept *kept, td_nucleus nucleus, double total) {
    const double dropped = (1 - nucleus.share) * total;
    for (int tries = 0; tries < 2; tries++) {
        const double light = TD_MIN(dropped * (tries ? TD_LAST_PART : TD_FIRST_PART), 1);
        const td_rank lo = td_rough_weight_floor(nucleus.scale, (float)light);
        *kept = td_try_listing_to(row, *kept, lo, row->list_size);
        if (kept->listed == 0)
            break;
        td_sum_weights(row, nucleus.scale, kept->listed);
        const uint32_t place = td_find_listed_cut(row, kept->listed, nucleus, total);
        if (place < kept->listed)
            return td_list(row)[place];
        if (td_is_listed(*kept))
            return kept->range.lo;
        /* Not even a shortlist of tokens a fifth as heavy would reach the target. */
        if (td_sums(row)[kept->listed - 1] + row->list_size * light / 5 < nucleus.share * total)
            break;
    }
    return TD_NO_RANK;
}

/* `total` is the rough weight of the base, or 0 if that is not known yet. */
TD_NOINLINE td_kept td_cut_nucleus_slowly(td_row *row, td_kept kept, td_nucleus nucleus,
                                          double total) {
    td_rank lo = TD_NO_RANK;
    if (TD_ON(row, EXACT) || row->count <= row->list_size) {
        total = 0;
    } else {
        td_kept base = td_unlisted(kept);
        base.range = nucleus.base;
        total = total > 0 ? total : td_mass_of(row, base, nucleus.scale, false, true);
        lo = td_try_listed_cut(row, &kept, nucleus, total);
    }
    if (lo == TD_NO_RANK) {
        kept = td_unlisted(kept);
        lo = td_select_by_mass(row, nucleus.base, nucleus.scale, nucleus.share, total);
    }
    return td_cut(row, kept, td_spare(lo, nucleus.guard, TD_ON(row, KEEP_TIES)));
}

TD_INLINE bool td_base_is_listed(td_kept kept, td_nucleus nucleus) {
    return td_is_listed(kept) && nucleus.base.lo == kept.range.lo;
}

TD_INLINE td_kept td_cut_nucleus(td_row *row, td_kept kept, td_nucleus nucleus, bool keep_ties) {
    if (!td_base_is_listed(kept, nucleus) || kept.listed == 0)
        return td_cut_nucleus_slowly(row, kept, nucleus, 0);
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

#if TD_GUESSES_NUCLEUS /* the back end's test of logits whose summary has no masses */
TD_NOINLINE td_verdict td_guess_nucleus(td_row *row, td_nucleus nucleus, td_range before);
#endif

TD_INLINE bool td_can_test_nucleus(const td_row *row) {
    return row->weighed || (TD_GUESSES_NUCLEUS && row->logits && !TD_ON(row, EXACT));
}

/* Whether the nucleus has the token of this rank. `total` caches the weight of its base, and
 * starts at 0. */
TD_INLINE td_verdict td_test_nucleus(td_row *row, td_nucleus nucleus, td_rank rank, bool keep_ties,
                                     double *total) {
    td_range before = {(keep_ties ? td_ties_ceiling(rank) : rank) + 1, nucleus.base.hi};
    if (before.lo > TD_MIN(nucleus.guard, before.hi))
        return TD_INSIDE;
#if TD_GUESSES_NUCLEUS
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
