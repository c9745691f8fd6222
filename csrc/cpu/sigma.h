/* Top-n-sigma's floor from sums in float32, which serve unless a token lies within their error. */
#ifndef TD_CPU_SIGMA_H
#define TD_CPU_SIGMA_H

#include "core/filters/sigma.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "cpu/cut.h"
#include "cpu/pile.h"
#include "cpu/runs.h"
#include "cpu/sift.h"
#include "cpu/vectors.h"

/* Of the variance, relative to the mean square about the pivot: the roundings of a gap, its square,
 * and a lane's sums over a span and a run, once in the squares and twice in the mean's. */
#define TD_VARIANCE_ERROR (0x1p-24 * 3 * (3 + 1.0 * TD_GROUP / TD_LANES + TD_RUN_GROUPS))

typedef struct td_gaps {
    td_lane_sums sum, squares;
    td_ivec count;
} td_gaps;

TD_INLINE void td_add_gaps(const td_runs *run, float pivot, td_gaps *to) {
    const td_vec floor = td_vec_splat(run->floor), none = -td_vec_splat(0);
    td_vec sums = none, squares = none;
    td_ivec count = to->count;
    for (const float *span = run->values; span < run->values + run->n; span += TD_SPAN) {
        td_vec sum = none, square = none;
        td_expect_next_run(span, TD_SPAN);
        TD_EACH_VEC (j) {
            const td_vec x = td_vec_load(span + j);
            const td_ivec counts = td_lanes_reaching(x, floor);
            const td_vec gap = td_vec_choose(counts, x - pivot, 0);
            count -= counts;
            sum += gap;
            square = td_vec_fma(gap, gap, square);
        }
        sums += sum;
        squares += square;
    }
    to->count = count;
    td_add_lanes(&to->sum, sums);
    td_add_lanes(&to->squares, squares);
}

TD_NOINLINE td_rank td_sigma_floor_roughly(td_row *row, td_range range, td_scale scale) {
    if (!td_has_only(row, TD_CUT_SERVES) || !row->logits)
        return TD_NO_RANK;
    td_runs runs;
    td_gaps first = {0}, gaps = {0};
    td_start_runs(row, range.lo, -FLT_MAX, &runs);
    if (!td_next_run(row, &runs))
        return TD_NO_RANK;
    td_add_gaps(&runs, scale.max, &first); /* about its mean, few digits cancel */
    const float pivot =
        scale.max + (float)(td_fold_lanes(&first.sum) / td_ivec_fold_sum(first.count));
    do
        td_add_gaps(&runs, pivot, &gaps);
    while (td_next_run(row, &runs));
    const double count = td_ivec_fold_sum(gaps.count), mean = td_fold_lanes(&gaps.sum) / count;
    const double square = td_fold_lanes(&gaps.squares) / count, variance = square - mean * mean;
    const double error = square * TD_VARIANCE_ERROR, sigmas = row->settings.top_n_sigma / TD_SLACK;
    if (!(variance > error + 0x1p-80)) /* squares may have underflowed */
        return TD_NO_RANK;
    const td_rank lowest = td_log_weight_floor(scale, -sigmas * sqrt(variance + error));
    const td_rank highest = td_log_weight_floor(scale, -sigmas * sqrt(variance - error));
    float unused[TD_SPAN];
    td_pile doubtful = {unused, unused, 0, 0};
    td_sift(row, lowest, NULL, (td_sieve){td_rank_value(lowest), td_rank_value(highest)}, &doubtful,
            NULL);
    if (doubtful.n)
        return TD_NO_RANK;
    td_note_route(row, TD_ROUTE_cut);
    return highest;
}

#endif
