/* The rough weight of many tokens, as quickly as it can be had. */
#ifndef TD_CPU_WEIGH_H
#define TD_CPU_WEIGH_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/rough_totals.h"
#include "cpu/runs.h"
#include "cpu/team.h"
#include "cpu/vectors.h"

#define TD_LIGHT_DEPTH 80 /* octaves, below which tokens do not matter */
#define TD_LIGHT_TERMS 32 /* of a float32 sum, of which TD_ABREAST are then added up */

/* The most by which a light mass errs, in roundings of float32: 50 of the power, those of the
 * sums, and three of the exponent, whose mean is deepest if all tokens are alike. The `capped` take
 * part in the sums. */
TD_INLINE double td_light_error(double mass, double capped, uint32_t tokens) {
    const double depth = mass > 0 ? log(tokens / mass) : 0, sums = TD_LIGHT_TERMS + TD_ABREAST;
    return 0x1p-24 * (mass * (50 + sums + 3 * depth) + capped * sums) + 0x1p-48;
}

/* Values count as scale.max at most. Those below `floor` count as it if `clamps`, which spares a
 * mask, and else not at all. The flags are constants. */
TD_INLINE void td_weigh_run(const td_runs *run, td_scale scale, bool logits, bool clamps,
                            td_lane_sums *to) {
    /* A minimax fit on [-1/2, 1/2], exact at 0; its error was found by trying every argument. */
    static const float terms[] = {0.00958269741f, 0.0559066571f, 0.240241036f, 0.693124175f, 1};
    const td_vec octaves = td_vec_splat(scale.fine), floor = td_vec_splat(run->floor);
    const td_vec top = td_vec_splat(scale.max);
    const size_t step = (size_t)TD_ABREAST * TD_LANES, n = run->n;
    for (size_t start = 0; start < n; start += TD_LIGHT_TERMS * step) {
        const float *end = run->values + TD_MIN(start + TD_LIGHT_TERMS * step, n);
        td_vec sums[TD_ABREAST];
        TD_EACH_ABREAST (i)
            sums[i] = td_vec_splat(0);
        for (const float *values = run->values + start; values < end; values += step) {
            td_expect_next_run(values, step);
            TD_EACH_ABREAST (i) {
                const td_vec given = td_vec_load(values + i * TD_LANES), x = td_vec_min(given, top);
                const td_vec gap = (clamps ? td_vec_max(x, floor) : x) - top;
                /* With float32's bias added, the whole number shifts into a power of two. */
                const td_vec rounded = td_vec_fma(gap, octaves, td_vec_splat(TD_ROUNDER + 127));
                const td_vec fraction = td_vec_fma(gap, octaves, (TD_ROUNDER + 127) - rounded);
                td_vec factor = td_vec_splat(terms[0]),
                       power = td_bits_vec(td_vec_bits(rounded) << 23);
                TD_UNROLL
                for (int term = 1; term < 5; term++)
                    factor = td_vec_fma(factor, fraction, td_vec_splat(terms[term]));
                if (!logits)
                    factor = x, power = octaves;
                if (clamps)
                    sums[i] = td_vec_fma(factor, power, sums[i]);
                else
                    sums[i] += td_vec_if_reach(given, floor, factor * power);
            }
        }
        for (int i = 1; i < TD_ABREAST; i++)
            sums[0] += sums[i];
        td_add_lanes(to, sums[0]);
    }
}

/* Of the tokens that reach `lo`, at a moderate scale. Any above scale.max count as 1. */
TD_NOINLINE double td_weigh_row(td_row *row, td_rank lo, td_scale scale) {
    const td_rank light = td_log_weight_floor(scale, -TD_LIGHT_DEPTH * TD_LN_2);
    /* At a low temperature, the lowest value that counts may be far from light. */
    const bool clamps =
        lo <= light && td_exponent(scale, td_rank_value(light)) < (1 - TD_LIGHT_DEPTH) * TD_LN_2;
    td_lane_sums sums = {0};
    td_runs runs;
    td_start_runs(row, TD_MAX(lo, light), -FLT_MAX, &runs);
    while (td_next_run(row, &runs)) {
        if (!scale.logits)
            td_weigh_run(&runs, scale, false, false, &sums);
        else if (clamps)
            td_weigh_run(&runs, scale, true, true, &sums);
        else
            td_weigh_run(&runs, scale, true, false, &sums);
    }
    return td_fold_lanes(&sums);
}

#endif
