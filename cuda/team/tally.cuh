/* The totals that logprobs need, kept by each thread while a row of logits streams.
 *
 * Weights are taken against a whole number of octaves at or above the best so far. A better one
 * then rescales the sums by a power of two, which loses nothing. */
#ifndef TD_CUDA_TEAM_TALLY_CUH
#define TD_CUDA_TEAM_TALLY_CUH

#include "team/team.cuh"

#include "core/row/span.h"

#define TD_MOST_OCTAVES 0x1p24f /* past this, float32 has no room for a fraction */
#define TD_MOST_TALLIED 128     /* spans for a thread, whose float32 sums then err by under 4e-6 */

struct __align__(16) td_running_totals {
    float max, mass, moment; /* the moment is the sum of w log2 w */
    uint32_t count;
};

/* In all of these, `scale` is log2(e) over the temperature. */

TD_INLINE float td_octaves_above(float max, float scale) {
    return fmaxf(ceilf(max * scale), -TD_MOST_OCTAVES);
}

TD_INLINE void td_raise_max(td_running_totals *totals, float max, float scale) {
    const float lower = td_octaves_above(totals->max, scale) - td_octaves_above(max, scale);
    const float factor = __int_as_float((int)(fmaxf(lower, -127) + 127) << 23);
    totals->moment = fmaf(lower, totals->mass, totals->moment) * factor;
    totals->mass *= factor;
    totals->max = max;
}

/* A sum for some values. A float counts them in fewer instructions than an integer. */
struct td_short_totals {
    float mass, moment, count;

    __device__ __forceinline__ void add(float exponent) {
        const float weight = td_fast_exp2(exponent);
        mass += weight;
        moment = fmaf(weight, exponent, moment);
    }

    /* The same for a value that may be -inf. */
    __device__ __forceinline__ void add(float x, float scale, float octaves) {
        add(fmaxf(fmaf(x, scale, -octaves), -200));
        count += x > -INFINITY ? 1.0f : 0.0f;
    }

    __device__ __forceinline__ void add_to(td_running_totals *totals) const {
        totals->mass += mass;
        totals->moment += moment;
        totals->count += (uint32_t)count;
    }
};

/* `max` is the span's. Unless it `likely_has_blanks`, a first try takes it to have none, and one
 * then shows as a moment of NaN. */
TD_INLINE void td_tally_span(td_running_totals *totals, const float *span, float max, float scale,
                             bool likely_has_blanks) {
    td_raise_max(totals, fmaxf(totals->max, max), scale);
    const float octaves = td_octaves_above(totals->max, scale);
    td_short_totals sum = {0, 0, TD_SPAN};
    if (!likely_has_blanks) {
        TD_EACH_VEC (j)
            sum.add(fmaf(span[j], scale, -octaves));
    }
    if (likely_has_blanks || sum.moment != sum.moment) {
        sum = {0, 0, 0};
        TD_EACH_VEC (j)
            sum.add(span[j], scale, octaves);
    }
    sum.add_to(totals);
}

/* For up to a group of values, none above `max`. */
TD_INLINE void td_tally_values(td_running_totals *totals, const float *values, uint32_t n,
                               float max, float scale) {
    td_raise_max(totals, fmaxf(totals->max, max), scale);
    const float octaves = td_octaves_above(totals->max, scale);
    td_short_totals sum = {0, 0, 0};
    TD_ROLLED
    for (uint32_t i = 0; i < n; i++)
        sum.add(values[i], scale, octaves);
    sum.add_to(totals);
}

/* Adds up the crew's totals into the row, with no sync after. */
TD_INLINE void td_end_tally(td_row *row, td_running_totals totals, float scale) {
    totals = td_crew_reduce<td_running_totals>(
        totals, {-INFINITY, 0, 0, 0}, [scale](td_running_totals mine) {
            td_raise_max(&mine, td_warp_max(mine.max), scale);
            return td_running_totals{mine.max, td_warp_sum(mine.mass), td_warp_sum(mine.moment),
                                     td_warp_count(mine.count)};
        });
    if (!td_leads())
        return;
    const float best = fmaf(totals.max, scale, -td_octaves_above(totals.max, scale)),
                factor = td_fast_exp2(-best);
    row->tallied = totals.max > FLT_MAX || fabsf(totals.max * scale) < TD_MOST_OCTAVES;
    row->tally_max = totals.max;
    /* The best token weighs 1, which rounding must not undercut. */
    row->tally = {totals.count == 1 ? 1 : fmaxf(totals.mass * factor, 1),
                  fminf(fmaf(-best, totals.mass, totals.moment), 0) * factor * (float)TD_LN_2,
                  (double)totals.count};
}

#endif
