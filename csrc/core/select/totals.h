/* Totals of the kept set in float64, and the choice between those and rough ones. */
#ifndef TD_CORE_SELECT_TOTALS_H
#define TD_CORE_SELECT_TOTALS_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/within.h"

/* A span's values in a range, with the best value in place of the others, and a 1 for each. */
TD_INLINE uint32_t td_open_span(const td_row *row, uint32_t g, td_range range, float best,
                                float *values, float *ones) {
    float buffer[TD_SPAN];
    const float *span = td_read_span(row, g, buffer);
    const td_bits bits = td_ranks_within(row, g, span, range);
    td_keep(bits, span, best, values);
    TD_EACH_VEC (j)
        td_vec_store(ones + j, td_keep_at(bits, j, td_vec_splat(1), 0));
    return td_count_ones(bits);
}

/* With the kind of input a constant, the loop vectorises. */
TD_INLINE void td_log_weights(td_scale scale, const float *values, double *to) {
    if (scale.logits) {
        TD_EACH_ITEM (j, )
            to[j] = td_exponent(scale, values[j]);
    } else {
        TD_EACH_ITEM (j, )
            to[j] = td_log(values[j] * scale.inverse);
    }
}

TD_NOINLINE td_totals td_exact_totals(td_row *row, td_range range, td_scale scale) {
    td_totals totals = {0, 0, 0};
    const uint32_t queued = td_queue_reaching(row, range.lo);
    TD_EACH_QUEUED (g, row, queued) {
        float values[TD_SPAN], ones[TD_SPAN];
        double logs[TD_SPAN], mass = 0, moment = 0;
        totals.count += td_open_span(row, g, range, scale.max, values, ones);
        td_log_weights(scale, values, logs);
        TD_EACH_ITEM (j, reduction(+ : mass, moment)) {
            const double weight = td_exp(logs[j]) * ones[j];
            mass += weight;
            moment += weight * TD_MAX(logs[j], -700.0);
        }
        totals.mass += mass;
        totals.moment += moment;
    }
    return td_crew_totals(totals);
}

/* Exact if asked for, and if the set is listed. `masses_serve`: the summary's are at this scale's
 * temperature. */
TD_NOINLINE double td_mass_of(td_row *row, td_kept kept, td_scale scale, bool exact,
                              bool masses_serve) {
    if (td_is_listed(kept) && kept.listed > 0) {
        td_sum_weights(row, scale, kept.listed);
        return td_sums(row)[kept.listed - 1];
    }
    if (exact)
        return td_exact_totals(row, kept.range, scale).mass;
    const double mass = masses_serve && row->weighed && td_covers_row(row, kept.range)
                            ? td_estimate_above(row, scale, kept.max).total
                            : INFINITY;
    return mass <= DBL_MAX ? mass : td_rough_mass(row, kept.range, scale);
}

/* The same at the filters' temperature, with the moment. */
TD_NOINLINE td_totals td_mass_and_moment(td_row *row, td_kept kept, td_scale scale, bool exact) {
    if (exact && !td_is_listed(kept))
        return td_exact_totals(row, kept.range, scale);
    return td_kept_totals(row, kept, scale);
}

/* The mean of ln w under the kept distribution, which is ln Z - H. */
TD_INLINE double td_centre(td_totals totals) {
    return totals.moment / totals.mass;
}

/* The most by which a rough centre errs. */
TD_INLINE double td_centre_margin(double centre) {
    return TD_ROUGH * (1 - 2 * centre);
}

#endif
