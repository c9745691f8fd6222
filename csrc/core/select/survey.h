/* The survey: one pass finds exactly what lies above a part of a range, and inside that part. */
#ifndef TD_CORE_SELECT_SURVEY_H
#define TD_CORE_SELECT_SURVEY_H

#include "core/row/span.h"
#include "core/row/sweep.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/within.h"

/* What a survey adds up beside counts. For logits the moments come with the masses. */
typedef enum td_detail { TD_COUNTS, TD_MASSES, TD_MOMENTS } td_detail;

/* A sum that carries what its additions round away. */
typedef struct td_careful_sum {
    double sum, lost;
} td_careful_sum;

/* The next three are a member's own. */

TD_INLINE void td_add_carefully(td_careful_sum *to, double term) {
    const double corrected = term + to->lost, sum = to->sum + corrected;
    to->lost = corrected - (sum - to->sum);
    to->sum = sum;
}

/* The sums of a span's values from `floor` up, and of those from `above` up. With `logits` and
 * `moments` constants, the loop vectorises. The moments of logits lack the temperature. */
TD_INLINE td_survey td_weigh_span(const float *span, td_scale scale, bool logits, bool moments,
                                  float floor, float above) {
    const double octaves = scale.inverse * TD_LOG2_E, max = scale.max;
    double mass = 0, moment = 0, mass_above = 0, moment_above = 0;
    TD_EACH_ITEM (j, reduction(+ : mass, moment, mass_above, moment_above)) {
        const bool counts = span[j] >= floor;
        const double x = counts ? span[j] : scale.max;
        const double weight = logits ? td_exp2_of_product(x - max, octaves) : x * scale.inverse;
        const double exponent = logits ? x - max : moments && counts ? td_log(weight) : 0;
        /* GCC 12 miscompiles a reduction that is itself conditional. */
        const double counted = counts ? weight : 0, higher = span[j] >= above ? weight : 0;
        mass += counted;
        moment = td_multiply_add(counted, exponent, moment);
        mass_above += higher;
        moment_above = td_multiply_add(higher, exponent, moment_above);
    }
    const td_survey sums = {mass, moment, mass_above, moment_above, 0, 0, 0, 0};
    return sums;
}

/* Adds to the counts and the extremes, and returns how many of the span lie inside. */
TD_INLINE float td_count_span(const float *span, float least, float above, td_survey *to) {
    const td_vec one = td_vec_splat(1), low = td_vec_splat(least), high = td_vec_splat(above);
    td_vec reaching = td_vec_splat(0), exceeding = reaching;
    td_vec lowest = td_vec_splat(-to->least), highest = td_vec_splat(to->most);
    TD_EACH_VEC (j) {
        const td_vec x = td_vec_load(span + j);
        reaching += td_vec_if_reach(x, low, one);
        exceeding += td_vec_if_reach(x, high, one);
    }
    const float higher = td_vec_fold_sum(exceeding), inside = td_vec_fold_sum(reaching) - higher;
    to->above += (uint32_t)higher;
    to->inside += (uint32_t)inside;
    if (!TD_SOLO || inside > 0) {
        TD_EACH_VEC (j) {
            const td_vec x = td_vec_load(span + j);
            lowest = td_vec_keep(td_vec_reach(x, low), 0, td_vec_max(lowest, -x), lowest);
            highest = td_vec_keep(td_vec_reach(x, high), 0, highest, td_vec_max(highest, x));
        }
        to->least = -td_vec_fold_max(lowest);
        to->most = td_vec_fold_max(highest);
    }
    return inside;
}

#if TD_SOLO /* the back end's own loop, which adds the masses of logits to a survey of their \
               counts */
TD_NOINLINE td_survey td_survey_masses(td_row *row, td_rank lo, td_scale scale, float lightest,
                                       float above, td_survey counts);
#endif

/* The range reaches up to the best token. The part ends on a whole value, and starts on one or with
 * the range. Fills scratch.inside, and sets *earlier to how many the teams before this have. */
TD_NOINLINE td_survey td_take_survey(td_row *row, td_range range, td_range part, td_scale scale,
                                     td_detail detail, uint32_t *earlier) {
    const float least = td_rank_value(part.lo), above = td_rank_value(part.hi + 1);
    const float lightest = scale.logits && detail
                               ? td_rank_value(td_log_weight_floor(scale, TD_LEAST_EXPONENT))
                               : least;
    const bool apart = TD_SOLO && scale.logits && detail;
    detail = apart ? TD_COUNTS : detail;
    const td_range read = {detail ? range.lo : TD_MAX(range.lo, part.lo), range.hi};
    td_survey mine = {0, 0, 0, 0, 0, 0, INFINITY, -INFINITY};
    td_careful_sum mass = {0, 0}, mass_above = {0, 0};
    float *inside = row->scratch.inside;
    td_team_sync(); /* members may still be reading the bounds */
    if (td_leads())
        row->timed = false;
    TD_EACH_GROUP (g, row)
        td_vec_store(inside + g, td_vec_splat(0));
    td_team_sync();
    for (td_sweep sweep = td_start_sweep(row, td_queue_to_sweep(row, read)); td_sweeps(&sweep);) {
        float buffer[TD_SPAN];
        const uint32_t g = sweep.g;
        const float *span = td_next_span(row, &sweep, buffer);
        const float floor = td_floor_in_span(row, g, &span, range.lo, buffer);
        const float higher = TD_MAX(above, floor);
        const float within = td_group_sum(td_count_span(span, TD_MAX(least, floor), higher, &mine));
        if (td_member() % TD_PARTS == 0)
            inside[g] = within;
        if (detail == TD_COUNTS)
            continue;
        const td_survey sums =
            scale.logits           ? td_weigh_span(span, scale, true, true, TD_MAX(floor, lightest),
                                                   TD_MAX(higher, lightest))
            : detail == TD_MOMENTS ? td_weigh_span(span, scale, false, true, floor, higher)
                                   : td_weigh_span(span, scale, false, false, floor, higher);
        td_add_carefully(&mass, sums.mass);
        td_add_carefully(&mass_above, sums.mass_above);
        mine.moment += sums.moment;
        mine.moment_above += sums.moment_above;
    }
#if TD_SOLO
    if (apart)
        return td_survey_masses(row, range.lo, scale, lightest, above,
                                td_crew_survey(mine, earlier));
#endif
    mine.mass = mass.sum;
    mine.mass_above = mass_above.sum;
    mine.moment *= scale.logits ? scale.inverse : 1;
    mine.moment_above *= scale.logits ? scale.inverse : 1;
    return td_crew_survey(mine, earlier);
}

/* Queues the groups in which the last survey found tokens inside its part. */
TD_INLINE uint32_t td_queue_surveyed(td_row *row) {
    return td_queue_anyhow(row, row->scratch.inside, 1);
}

TD_INLINE td_totals td_exact_totals(td_row *row, td_range range, td_scale scale, td_detail detail) {
    uint32_t earlier = 0;
    const td_survey all = td_take_survey(row, range, range, scale, detail, &earlier);
    const td_totals totals = {all.mass, all.moment, (double)all.inside};
    return totals;
}

#endif
