/* Sifting: a pass that adds up what lies above and below a sieve, which is a range of values, and
 * piles up what lies inside it. Its weights are fine: float32, but some fifty times closer than
 * rough ones. */
#ifndef TD_CPU_SIFT_H
#define TD_CPU_SIFT_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "cpu/pile.h"
#include "cpu/runs.h"
#include "cpu/team.h"
#include "cpu/vectors.h"

/* The error of a sum of fine weights, in roundings of float32: 1.2 of the polynomial, 0.7 of its
 * argument, and those of a lane's sum over a span, in pairs. */
#define TD_FINE_ERROR (0x1p-24 * (2 + 0.5 * TD_GROUP / TD_LANES))

/* A logit's fine weight is 2^((x - origin) (high + low)) over a whole power of two, so no rounding
 * grows with its depth. A probability is its own. */
typedef struct td_fine {
    td_scale scale;
    float origin, high, low, rounder;
    float lightest; /* of the values that count; the rest weigh under 2^-99 each */
    bool plain;     /* logits with no origin, whose lightest value weighs next to nothing */
    double unit;    /* the true weight of a fine weight of 1 */
} td_fine;

TD_INLINE bool td_can_be_fine(td_scale scale) {
    return scale.coarse == 1;
}

TD_INLINE td_fine td_make_fine(td_scale scale) {
    td_fine fine = {.scale = scale, .lightest = FLT_TRUE_MIN, .unit = scale.inverse};
    if (!scale.logits)
        return fine;
    const double octaves = scale.inverse * TD_LOG2_E;
    /* So far from 0, the values that count are within a factor of 2, and subtract exactly. */
    fine.origin = fabs(scale.max * octaves) > 256 ? scale.max : 0;
    const double top = (scale.max - fine.origin) * octaves, whole = ceil(top);
    fine.high = (float)octaves;
    fine.low = (float)(octaves - fine.high);
    fine.rounder = TD_ROUNDER - (float)whole;
    fine.lightest = td_rank_value(td_log_weight_floor(scale, -100 * TD_LN_2));
    fine.plain = fine.origin == 0 && td_exponent(scale, fine.lightest) < -99 * TD_LN_2;
    fine.unit = 2 * td_exp((whole - top - 1) * TD_LN_2);
    return fine;
}

/* Of two vectors of logits from fine.lightest up, less the origin. */
TD_INLINE void td_fine_powers(const td_fine *fine, const td_vec *x, td_vec *weights) {
#if TD_LANES == 1 /* whose products are not fused */
    for (int i = 0; i < 2; i++)
        weights[i] = (float)td_exp2_of_product(
            x[i] * ((double)fine->high + fine->low) + (fine->rounder - TD_ROUNDER), 1);
#else
    /* A minimax fit on [-1/2, 1/2]; its error was found by trying every argument. */
    static const float terms[] = {0.000153288347f,
                                  0.00133909751f,
                                  0.00961850025f,
                                  0.0555035956f,
                                  0.240226477f,
                                  0.693147182f,
                                  1};
    const td_vec high = td_vec_splat(fine->high), rounder = td_vec_splat(fine->rounder);
    td_vec rounded[2];
    TD_UNROLL
    for (int i = 0; i < 2; i++) {
        rounded[i] = td_vec_fma(x[i], high, rounder);
        weights[i] =
            td_vec_fma(x[i], td_vec_splat(fine->low), td_vec_fma(x[i], high, rounder - rounded[i]));
    }
    td_vec_powers_by(terms, 6, 2, rounded, weights);
#endif
}

/* The weights of two vectors, and for logits their gaps from the best value. Values below `floor`,
 * which is at least fine.lightest, weigh 0; if `plain`, that is the floor, and they weigh as it
 * does. */
TD_INLINE void td_weigh_finely(const td_fine *fine, bool plain, const float *values, float floor,
                               td_vec *weights, td_vec *gaps) {
    td_vec x[2], moved[2];
    TD_UNROLL
    for (int i = 0; i < 2; i++) {
        x[i] = weights[i] = td_vec_load(values + i * TD_LANES);
        moved[i] = td_vec_max(x[i], td_vec_splat(floor));
        gaps[i] = moved[i] - fine->scale.max;
        if (!plain)
            moved[i] -= fine->origin;
    }
    if (plain || fine->scale.logits)
        td_fine_powers(fine, moved, weights);
    TD_UNROLL
    for (int i = 0; i < 2 * !plain; i++)
        weights[i] = td_vec_if_reach(x[i], td_vec_splat(floor), weights[i]);
}

/* The values from `least` to just below `ceiling`. */
typedef struct td_sieve {
    float least, ceiling;
} td_sieve;

/* Fine masses, and for logits the sum of a fine weight times the gap from the best value. */
typedef struct td_sifted {
    td_lane_sums above, rest, moment;
} td_sifted;

TD_INLINE uint32_t td_sift_as(td_fine fine, bool plain, const float *values, size_t n, float floor,
                              td_sieve sieve, td_pile *restrict pile, td_sifted *restrict to) {
    const td_vec least = td_vec_splat(sieve.least), top = td_vec_splat(sieve.ceiling),
                 zero = td_vec_splat(0);
    td_vec moments = zero;
    td_ivec count = td_ivec_splat(0);
    for (const float *span = values; span < values + n; span += TD_SPAN) {
        float *const start = td_top_of(pile), *end = start;
        td_vec above = zero, rest = zero, moment = zero;
        td_expect_next_run(span, TD_SPAN);
#pragma GCC unroll 1 /* which would spill */
        for (size_t j = 0; j < TD_SPAN; j += 2 * TD_LANES) {
            td_vec weights[2], gaps[2], high[2];
            td_weigh_finely(&fine, plain, span + j, floor, weights, gaps);
            TD_UNROLL
            for (size_t i = 0; i < 2; i++) {
                const td_vec x = td_vec_load(span + j + i * TD_LANES);
                const td_ivec higher = td_lanes_reaching(x, top);
                count -= higher;
                end = td_pile_vector(end, x, least, higher);
                high[i] = td_vec_choose(higher, weights[i], 0);
                weights[i] = td_vec_choose(~higher, weights[i], 0);
                moment = td_vec_fma(high[i], gaps[i], moment);
            }
            above += high[0] + high[1];
            rest += weights[0] + weights[1];
        }
        pile->n += (uint32_t)(end - start);
        td_add_lanes(&to->above, above);
        td_add_lanes(&to->rest, rest);
        moments += moment;
    }
    td_add_lanes(&to->moment, moments);
    return td_ivec_fold_sum(count);
}

/* Whole spans, at most a run, with a sieve that lies above their floor. Returns how many reach its
 * ceiling. */
TD_NOINLINE uint32_t td_sift_run(const td_fine *fine, const float *values, size_t n, float floor,
                                 td_sieve sieve, td_pile *pile, td_sifted *to) {
    if (fine->plain && floor <= fine->lightest)
        return td_sift_as(*fine, true, values, n, fine->lightest, sieve, pile, to);
    return td_sift_as(*fine, false, values, n, TD_MAX(floor, fine->lightest), sieve, pile, to);
}

/* Of the tokens that reach `lo`. Returns how many lie above the sieve. Without `fine`, it leaves
 * `sifted` alone, and reads only the groups that reach the sieve. */
TD_NOINLINE uint32_t td_sift(td_row *row, td_rank lo, const td_fine *fine, td_sieve sieve,
                             td_pile *pile, td_sifted *sifted) {
    uint32_t above = 0;
    td_runs runs;
    td_start_runs(row, lo, fine ? fine->lightest : sieve.least, &runs);
    while (td_next_run(row, &runs)) {
        const td_sieve own = {TD_MAX(sieve.least, runs.floor), TD_MAX(sieve.ceiling, runs.floor)};
        above += fine ? td_sift_run(fine, runs.values, runs.n, runs.floor, own, pile, sifted)
                      : td_pile_up(pile, runs.values, runs.n, own.least, own.ceiling);
    }
    return above;
}

#endif
