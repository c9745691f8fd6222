/* Top-n-sigma. */
#ifndef TD_CORE_FILTERS_SIGMA_H
#define TD_CORE_FILTERS_SIGMA_H

#include "core/filters/cuts.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/totals.h"

#define TD_SIGMA_DEPTH 0x1p13 /* a value further below the best is a mask, and no part of sd */

/* The population deviation of ln w over a range. Each span is centred on its own mean and then
 * merged, so that no digits cancel. */
TD_NOINLINE double td_deviation(td_row *row, td_range range, td_scale scale) {
    double count = 0, mean = 0, squares = 0;
    const uint32_t queued = td_queue_reaching(row, range.lo);
    TD_EACH_QUEUED (g, row, queued) {
        float values[TD_SPAN], ones[TD_SPAN];
        double logs[TD_SPAN], sum = 0, spread = 0;
        const double n = td_open_span(row, g, range, scale.max, values, ones);
        if (n == 0)
            continue;
        td_log_weights(scale, values, logs);
        TD_EACH_ITEM (j, reduction(+ : sum))
            sum += logs[j] * ones[j];
        const double middle = sum / n, gap = middle - mean, share = n / (count + n);
        TD_EACH_ITEM (j, reduction(+ : spread))
            spread += (logs[j] - middle) * (logs[j] - middle) * ones[j];
        squares += spread + gap * gap * count * share;
        mean += gap * share;
        count += n;
    }
    const td_totals mine = {count * mean, 0, count}, all = td_crew_totals(mine);
    const double gap = mean - all.mass / all.count;
    return sqrt(td_crew_sum(squares + count * gap * gap) / all.count);
}

TD_NOINLINE td_kept td_apply_sigma(td_row *row, td_kept kept) {
    const td_scale scale = td_make_scale(row->logits, kept.max, 1);
    const td_range unmasked = {td_log_weight_floor(scale, -TD_SIGMA_DEPTH), INT64_MAX};
    const double deviation = td_deviation(row, td_meet(kept.range, unmasked), scale);
    const double reach = deviation > 0 ? row->settings.top_n_sigma * deviation / TD_SLACK : 0;
    return td_keep_from(row, kept, td_log_weight_floor(scale, -reach));
}

#endif
