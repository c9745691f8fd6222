/* Top-n-sigma. */
#ifndef TD_CORE_FILTERS_SIGMA_H
#define TD_CORE_FILTERS_SIGMA_H

#include "core/filters/cuts.h"
#include "core/row/span.h"
#include "core/row/sweep.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/survey.h"
#include "core/select/within.h"

#define TD_MOST_CANCELLED 0x1p9 /* squares this much above the variance leave it within 2^-40 */

/* How many of a span's values reach `floor`, the sum of their ln w less `pivot`, and of its square.
 * A member's own. With `logits` a constant, the loop vectorises. */
TD_INLINE td_totals td_sum_gaps(const float *span, bool logits, float floor, float pivot) {
    const double inverse = logits ? 1 : 1 / (double)pivot;
    double sum = 0, squares = 0;
    TD_EACH_ITEM (j, reduction(+ : sum, squares)) {
        const double x = span[j] >= floor ? span[j] : pivot;
        const double gap = logits ? x - pivot : x == pivot ? 0 : td_log(x * inverse);
        sum += gap;
        squares = td_multiply_add(gap, gap, squares);
    }
    td_vec count = td_vec_splat(0);
    TD_EACH_VEC (j)
        count += td_vec_if_reach(td_vec_load(span + j), td_vec_splat(floor), td_vec_splat(1));
    const td_totals sums = {sum, squares, td_vec_fold_sum(count)};
    return sums;
}

/* The population deviation of ln w over a range of whole values. Sums are taken about the best
 * value, and if too many digits cancel then, about the mean. */
TD_NOINLINE double td_deviation(td_row *row, td_range range, float pivot) {
    const float floor = td_rank_value(range.lo);
    const td_range all = {td_least_rank(row), range.hi};
    for (int tries = 0;; tries++) {
        td_careful_sum sum = {0, 0}, squares = {0, 0};
        double count = 0;
        for (td_sweep sweep = td_start_sweep(row, td_queue_to_sweep(row, all));
             td_sweeps(&sweep);) {
            float buffer[TD_SPAN];
            const float *span = td_next_span(row, &sweep, buffer);
            const td_totals more = row->logits ? td_sum_gaps(span, true, floor, pivot)
                                               : td_sum_gaps(span, false, floor, pivot);
            td_add_carefully(&sum, more.mass);
            td_add_carefully(&squares, more.moment);
            count += more.count;
        }
        const td_totals mine = {sum.sum, squares.sum, count}, sums = td_crew_totals(mine);
        const double each = 1 / sums.count, mean = sums.mass * each;
        const double variance = sums.moment * each - mean * mean;
        if (tries || !(mean * mean > variance * TD_MOST_CANCELLED))
            return sqrt(TD_MAX(variance, 0));
        pivot = (float)(row->logits ? pivot + mean : pivot * td_exp(mean));
    }
}

#if TD_SOLO /* the back end's own way to the floor, or TD_NO_RANK */
TD_NOINLINE td_rank td_sigma_floor_roughly(td_row *row, td_range range, td_scale scale);
#else
#define td_sigma_floor_roughly(row, range, scale) TD_NO_RANK
#endif

TD_NOINLINE td_kept td_apply_sigma(td_row *row, td_kept kept) {
    const td_scale scale = td_make_scale(row->logits, kept.max, 1);
    const td_range unmasked = {td_log_weight_floor(scale, -TD_MASK_DEPTH), INT64_MAX};
    const td_rank floor = td_sigma_floor_roughly(row, td_meet(kept.range, unmasked), scale);
    if (floor != TD_NO_RANK)
        return td_keep_from(row, kept, floor);
    const double deviation = td_deviation(row, td_meet(kept.range, unmasked), kept.max);
    const double reach = deviation > 0 ? row->settings.top_n_sigma * deviation / TD_SLACK : 0;
    return td_keep_from(row, kept, td_log_weight_floor(scale, -reach));
}

#endif
