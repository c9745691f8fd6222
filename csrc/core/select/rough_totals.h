/* Rough totals over a range of ranks, from the summary or from a pass over the row. Each is within
 * TD_ROUGH, and is summed in a fixed order. */
#ifndef TD_CORE_SELECT_ROUGH_TOTALS_H
#define TD_CORE_SELECT_ROUGH_TOTALS_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/within.h"

/* Whether the tokens of group g that lie in a range are just those that reach some `floor`. They
 * are in every group but that of range.lo's own id, if none ranks above the range. */
TD_INLINE bool td_value_decides(const td_row *row, uint32_t g, td_range range, float *floor) {
    uint32_t worst = ((row->first_id + g * TD_GROUP) ^ row->flip) & ~(TD_GROUP - 1u);
    bool ties_lose = worst + (TD_GROUP - 1) < (uint32_t)range.lo;
    *floor = td_rank_value(range.lo + (ties_lose ? TD_ONE_VALUE : 0));
    return !TD_ON(row, IDS) && (ties_lose || worst >= (uint32_t)range.lo);
}

/* w log2 w, roughly, from w. Where w is 0, its exponent may be infinite. */
TD_INLINE td_vec td_rough_moments(td_scale scale, td_vec x, td_vec weight) {
    td_vec exponent = scale.logits ? td_rough_exponents(scale, x) : td_vec_log2(weight);
    return td_vec_if_reach(weight, td_vec_splat(0x1p-100f), weight * exponent);
}

/* The rough weight of a span's values from `floor` up. */
TD_INLINE float td_weigh_from(td_scale scale, const float *span, float floor) {
    td_vec sum = td_vec_splat(0);
    const td_vec least = td_vec_splat(floor);
    if (scale.logits && scale.coarse == 1) {
        TD_EACH_VEC (j) {
            const td_vec x = td_vec_load(span + j);
            sum += td_vec_if_reach(x, least, td_vec_exp2((x - scale.max) * scale.fine));
        }
    } else {
        TD_EACH_VEC (j) {
            const td_vec x = td_vec_load(span + j);
            sum += td_vec_if_reach(x, least, td_rough_weights(scale, x));
        }
    }
    return td_vec_fold_sum(sum);
}

/* `whole` asks for the moment and the count too. */
TD_INLINE td_totals td_add_up_roughly(const td_row *row, uint32_t queued, td_range range,
                                      td_scale scale, bool whole) {
    td_totals totals = {0, 0, 0};
    const td_vec zero = td_vec_splat(0);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span =
            whole ? td_read_span(row, g, buffer) : td_read_span_here(row, g, buffer);
        float floor = 0;
        if (!whole && td_value_decides(row, g, range, &floor)) {
            totals.mass += td_weigh_from(scale, span, floor);
            continue;
        }
        td_bits bits = td_ranks_within(row, g, span, range);
        td_vec mass = zero, moment = zero;
        TD_EACH_VEC (j) {
            td_vec x = td_vec_load(span + j);
            td_vec weight = td_keep_at(bits, j, td_rough_weights(scale, x), 0);
            mass += weight;
            if (whole)
                moment += td_rough_moments(scale, x, weight);
        }
        totals.mass += td_vec_fold_sum(mass);
        if (whole) {
            totals.moment += td_vec_fold_sum(moment);
            totals.count += td_count_ones(bits);
        }
    }
    totals.moment *= TD_LN_2;
    if (whole)
        return td_crew_totals(totals);
    totals.mass = td_crew_sum(totals.mass);
    return totals;
}

#if TD_SOLO /* the back end's own loop, for all of a row's logits at a moderate temperature */
TD_NOINLINE double td_weigh_row(const td_row *row, td_scale scale);
#endif

/* For a range that reaches up to the best token. */
TD_NOINLINE double td_rough_mass(td_row *row, td_range range, td_scale scale) {
#if TD_SOLO
    if (scale.logits && scale.coarse == 1 && td_covers_row(row, range))
        return td_weigh_row(row, scale);
#endif
    return td_add_up_roughly(row, td_queue_reaching(row, range.lo), range, scale, false).mass;
}

TD_NOINLINE td_totals td_rough_totals(td_row *row, td_range range, td_scale scale) {
    return td_add_up_roughly(row, td_queue_reaching(row, range.lo), range, scale, true);
}

/* The totals of the kept set: exact if it is listed. */
TD_INLINE td_totals td_kept_totals(td_row *row, td_kept kept, td_scale scale) {
    if (!td_is_listed(kept))
        return td_rough_totals(row, kept.range, scale);
    td_totals totals = {0, 0, (double)kept.listed};
    TD_SHARE (i, kept.listed) {
        float x = td_rank_value(td_list(row)[i]);
        double weight = td_weight(scale, x);
        totals.mass += weight;
        totals.moment += weight * TD_MAX(td_log_weight(scale, x), -700.0);
    }
    totals.mass = td_team_sum(totals.mass);
    totals.moment = td_team_sum(totals.moment);
    return totals;
}

/* What the summary's masses tell of the whole row's weight, and of that of its tokens which rank
 * above some token. */
typedef struct td_estimate {
    double total, least, most;
} td_estimate;

/* A float32 sum that moves on into float64 before it has 32 terms in a lane. */
typedef struct td_long_sum {
    td_vec recent;
    double earlier;
} td_long_sum;

TD_INLINE void td_add_to(td_long_sum *sum, uint32_t terms, td_vec x) {
    sum->recent += x;
    if (terms % 32 == 31) {
        sum->earlier += td_vec_fold_sum(sum->recent);
        sum->recent = td_vec_splat(0);
    }
}

TD_INLINE float td_my_sum(td_long_sum sum) {
    return (float)(sum.earlier + td_vec_fold_sum(sum.recent));
}

/* A group whose max is above `value` has above it at least that max, and at least its mass less
 * 63 tokens of that value. One whose max is below it has nothing. The total may be infinite, if
 * probabilities overflow float32. */
TD_INLINE td_estimate td_estimate_above(const td_row *row, td_scale scale, float value) {
    const float *maxima = row->scratch.max, *masses = row->scratch.mass;
    const td_vec at = td_vec_splat(value);
    const td_vec above = td_vec_splat(td_rank_value(td_rank_floor(value) + TD_ONE_VALUE));
    const float others = (TD_GROUP - 1) * td_rough_weight(scale, value);
    td_long_sum total = {td_vec_splat(0), 0}, least = total, most = total;
    uint32_t terms = 0;
    TD_EACH_GROUP (g, row) {
        td_vec max = td_vec_load(maxima + g), mass = td_vec_load(masses + g);
        td_vec best = td_rough_weights(scale, max);
        if (scale.logits)
            mass *= best;
        else
            mass = td_rough_weights(scale, mass);
        td_add_to(&total, terms, mass);
        td_add_to(&least, terms, td_vec_if_reach(max, above, td_vec_max(best, mass - others)));
        td_add_to(&most, terms++, td_vec_if_reach(max, at, mass));
    }
    float sums[] = {td_my_sum(total), td_my_sum(least), td_my_sum(most)};
    td_crew_sums(sums);
    td_estimate estimate = {sums[0], sums[1], sums[2]};
    estimate.least -= estimate.most * TD_ROUGH; /* the subtraction keeps the masses' error */
    return estimate;
}

#endif
