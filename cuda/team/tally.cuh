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

TD_INLINE void td_tally_span(td_running_totals *totals, const float *span, float max, float scale) {
    td_raise_max(totals, fmaxf(totals->max, max), scale);
    const float octaves = td_octaves_above(totals->max, scale);
    float mass = 0, moment = 0;
    TD_EACH_VEC (j) {
        const float exponent = fmaxf(fmaf(span[j], scale, -octaves), -200),
                    weight = td_fast_exp2(exponent);
        mass += weight;
        moment = fmaf(weight, exponent, moment);
        totals->count += span[j] > -INFINITY;
    }
    totals->mass += mass;
    totals->moment += moment;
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
