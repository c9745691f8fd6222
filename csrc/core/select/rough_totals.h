/* Rough totals over a range of ranks, from the summary or from a pass over the row. Each is within
 * TD_ROUGH, and is summed in a fixed order. */
#ifndef TD_CORE_SELECT_ROUGH_TOTALS_H
#define TD_CORE_SELECT_ROUGH_TOTALS_H

#include "core/plan/rules.h"
#include "core/row/span.h"
#include "core/row/sweep.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/within.h"

/* w log2 w, roughly, from w. Where w is 0, its exponent may be infinite. */
TD_INLINE td_vec td_rough_moments(td_scale scale, td_vec x, td_vec weight) {
    td_vec exponent = scale.logits ? td_rough_exponents(scale, x) : td_vec_log2(weight);
    return td_vec_if_reach(weight, td_vec_splat(0x1p-100f), weight * exponent);
}

/* The weights of groups, from their entries in the summary. */
TD_INLINE td_vec td_group_weights(td_scale scale, td_vec max, td_vec mass) {
    if (scale.logits)
        return mass * td_rough_weights(scale, max);
    return td_rough_weights(scale, mass);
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

#if TD_SOLO /* the back end's own loops, at a moderate scale; the first is for all of a row's \
               logits */
TD_NOINLINE td_totals td_total_row(const td_row *row, td_scale scale);
TD_NOINLINE double td_weigh_row(td_row *row, td_rank lo, td_scale scale);
#endif

/* For a range that reaches up to the best token, as in the next. */
TD_NOINLINE double td_rough_mass(td_row *row, td_range range, td_scale scale) {
#if TD_SOLO
    if (scale.coarse == 1)
        return td_weigh_row(row, range.lo, scale);
#endif
    double mass = 0;
    for (td_sweep sweep = td_start_sweep(row, td_queue_to_sweep(row, range)); td_sweeps(&sweep);) {
        float buffer[TD_SPAN];
        const uint32_t g = sweep.g;
        const float *span = td_next_span(row, &sweep, buffer);
        const float floor = td_floor_in_span(row, g, &span, range.lo, buffer);
        mass += td_weigh_from(scale, span, floor);
    }
    return td_crew_sum(mass);
}

TD_NOINLINE td_totals td_rough_totals(td_row *row, td_range range, td_scale scale) {
#if TD_SOLO
    if (scale.logits && scale.coarse == 1 && td_covers_row(row, range))
        return td_total_row(row, scale);
#endif
    td_totals totals = {0, 0, 0};
    for (td_sweep sweep = td_start_sweep(row, td_queue_to_sweep(row, range)); td_sweeps(&sweep);) {
        float buffer[TD_SPAN];
        const uint32_t g = sweep.g;
        const float *span = td_next_span(row, &sweep, buffer);
        const td_vec floor = td_vec_splat(td_floor_in_span(row, g, &span, range.lo, buffer));
        td_vec mass = td_vec_splat(0), moment = mass, count = mass;
        if (scale.logits && scale.coarse == 1) {
            TD_EACH_VEC (j) {
                const td_vec x = td_vec_load(span + j),
                             one = td_vec_if_reach(x, floor, td_vec_splat(1));
                const td_vec exponent =
                    td_vec_max((x - scale.max) * scale.fine, td_vec_splat(-120));
                const td_vec weight = td_vec_exp2(exponent) * one;
                mass += weight, count += one;
                moment = td_vec_fma(weight, exponent, moment);
            }
        } else {
            TD_EACH_VEC (j) {
                const td_vec x = td_vec_load(span + j);
                const td_vec weight = td_vec_if_reach(x, floor, td_rough_weights(scale, x));
                mass += weight, count += td_vec_if_reach(x, floor, td_vec_splat(1));
                moment += td_rough_moments(scale, x, weight);
            }
        }
        totals.mass += td_vec_fold_sum(mass);
        totals.moment += td_vec_fold_sum(moment);
        totals.count += td_vec_fold_sum(count);
    }
    totals.moment *= TD_LN_2;
    return td_crew_totals(totals);
}

/* The weight of a range that lies below the best tokens. Where the summary's masses are at this
 * scale, they stand for the groups that lie wholly within it. */
TD_NOINLINE double td_rough_mass_below(td_row *row, td_range range, td_scale scale) {
    const float ceiling = td_rank_value(range.hi);
    const bool summed =
        row->weighed && td_covers_row(row, range) && (scale.logits || td_is_moderate(scale.max));
    double mass = 0;
    TD_EACH_GROUP (g, row) {
        if (!summed)
            break;
        const td_vec max = td_vec_load(row->scratch.max + g);
        const td_vec whole = td_group_weights(scale, max, td_vec_load(row->scratch.mass + g));
        mass += td_vec_fold_sum(whole - td_vec_if_reach(max, td_vec_splat(ceiling), whole));
    }
    const uint32_t queued =
        td_queue(row, row->scratch.max, summed ? ceiling : td_rank_value(range.lo));
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        td_keep(td_ranks_within(row, g, span, range), span, row->blank, buffer);
        mass += td_weigh_from(scale, buffer, td_rank_value(range.lo));
    }
    return td_crew_sum(mass);
}

/* Whether the last exact cut left the kept set's totals. */
TD_INLINE bool td_is_totalled(const td_row *row, td_kept kept, td_scale scale) {
    return kept.range.lo == row->totalled_to && scale.inverse == row->inverse_temperature;
}

/* The totals of the kept set: exact if it is listed. */
TD_INLINE td_totals td_kept_totals(td_row *row, td_kept kept, td_scale scale) {
    if (td_is_listed(kept))
        return td_listed_totals(row, kept.listed, scale);
    return td_is_totalled(row, kept, scale) ? row->cut_totals
                                            : td_rough_totals(row, kept.range, scale);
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
        const td_vec max = td_vec_load(maxima + g), best = td_rough_weights(scale, max);
        const td_vec mass = td_group_weights(scale, max, td_vec_load(masses + g));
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
