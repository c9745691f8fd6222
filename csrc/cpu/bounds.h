/* Bounds on the groups' scores, with noise for only those that hold a kept token. */
#ifndef TD_CPU_BOUNDS_H
#define TD_CPU_BOUNDS_H

#include "core/base/philox.h"
#include "core/draw/race.h"
#include "core/row/noise.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/within.h"
#include "cpu/arrivals.h"
#include "cpu/team.h"
#include "cpu/vectors.h"

TD_NOINLINE float td_bound_few(td_row *row, td_range range, td_scale scale, uint32_t draw) {
    if (td_covers_row(row, range) || row->groups < 2 * TD_SPAN ||
        td_count_maxima(row, td_rank_value(range.lo)) > row->groups / 2)
        return 0;
    const uint32_t queued = td_queue_reaching(row, range.lo);
    const td_noise noise = td_race_noise(row, draw);
    td_generator generator;
    td_start_generator(&generator, noise);
    float *bounds = row->scratch.bound;
    memset(bounds, 0, row->groups * sizeof *bounds);
    td_vec total = td_vec_splat(0);
    for (uint32_t start = 0; start < queued; start += TD_SPAN) {
        const uint32_t n = TD_MIN(queued - start, TD_SPAN), *groups = row->scratch.queue + start;
        uint32_t words[TD_SPAN];
        float values[TD_SPAN];
        TD_EACH_VEC (j)
            td_vec_store(values + j, td_vec_splat(row->blank));
        for (uint32_t i = 0; i < n; i++)
            values[i] = TD_MIN(row->scratch.max[groups[i]], scale.max);
        td_generate_series(&generator, (td_series){groups, row->first_id / TD_GROUP, 0},
                           (td_series){NULL, noise.stream, 0}, n, words, NULL);
        for (uint32_t i = 0; i < n; i += TD_LANES) {
            const td_vec best = td_rough_weights(scale, td_vec_load(values + i));
            total += best;
            td_vec_store(values + i, best * (float)(TD_MARGIN * TD_GROUP) /
                                         td_rough_uniform(td_ivec_load(words + i)));
        }
        for (uint32_t i = 0; i < n; i++)
            bounds[groups[i]] = values[i];
    }
    return td_vec_fold_sum(total);
}

#endif
