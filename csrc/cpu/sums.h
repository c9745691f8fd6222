/* A survey's sums of logits in float64, a run at a time. The core's loops add up their lanes for
 * each span. */
#ifndef TD_CPU_SUMS_H
#define TD_CPU_SUMS_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/survey.h"
#include "cpu/runs.h"
#include "cpu/vectors.h"

/* A survey's sums, and what their masses have rounded away. */
typedef struct td_exact_sums {
    td_careful_sum mass, mass_above;
    double moment, moment_above; /* which lack the temperature */
} td_exact_sums;

#define TD_EXACT_TERMS 512 /* so that a plain sum of them errs by under 2^-44 */

/* Adds the values of at most a run from `floor` up, and those from `above` up, which is no lower.
 * Those below TD_LEAST_EXPONENT are left out. */
TD_NOINLINE void td_weigh_exactly(const float *values, size_t n, td_scale scale, float floor,
                                  float above, td_exact_sums *to) {
    const double octaves = scale.inverse * TD_LOG2_E, max = scale.max;
    const float lightest = td_rank_value(td_log_weight_floor(scale, TD_LEAST_EXPONENT));
    floor = TD_MAX(floor, lightest);
    above = TD_MAX(above, lightest);
    const td_vec one = td_vec_splat(1);
    double mass = 0, moment = 0, mass_above = 0, moment_above = 0;
    for (size_t start = 0; start < n; start += TD_EXACT_TERMS) {
        const size_t terms = TD_MIN(n - start, TD_EXACT_TERMS);
        /* Factors of 0 or 1 are quicker to widen than comparisons are. */
        float clamped[TD_EXACT_TERMS], counts[TD_EXACT_TERMS], is_above[TD_EXACT_TERMS];
        for (size_t i = 0; i < terms; i += TD_LANES) {
            const td_vec x = td_vec_load(values + start + i);
            td_vec_store(clamped + i, td_vec_max(x, td_vec_splat(lightest)));
            td_vec_store(counts + i, td_vec_if_reach(x, td_vec_splat(floor), one));
            td_vec_store(is_above + i, td_vec_if_reach(x, td_vec_splat(above), one));
        }
        double part = 0, part_above = 0;
#pragma omp simd reduction(+ : part, moment, part_above, moment_above)
        for (size_t i = 0; i < terms; i++) {
            const double gap = clamped[i] - max, weight = td_exp2_of_product(gap, octaves);
            part = td_multiply_add(weight, counts[i], part);
            moment = td_multiply_add(weight * gap, counts[i], moment);
            part_above = td_multiply_add(weight, is_above[i], part_above);
            moment_above = td_multiply_add(weight * gap, is_above[i], moment_above);
        }
        mass += part;
        mass_above += part_above;
    }
    td_add_carefully(&to->mass, mass);
    td_add_carefully(&to->mass_above, mass_above);
    to->moment += moment;
    to->moment_above += moment_above;
}

TD_NOINLINE td_survey td_survey_masses(td_row *row, td_rank lo, td_scale scale, float lightest,
                                       float above, td_survey counts) {
    td_exact_sums sums = {0};
    td_runs runs;
    for (td_start_runs(row, lo, lightest, &runs); td_next_run(row, &runs);) {
        td_weigh_exactly(runs.values, runs.n, scale, runs.floor, TD_MAX(above, runs.floor), &sums);
    }
    counts.mass = sums.mass.sum;
    counts.mass_above = sums.mass_above.sum;
    counts.moment = sums.moment * scale.inverse;
    counts.moment_above = sums.moment_above * scale.inverse;
    return counts;
}

#endif
