/* Top-H, which keeps the best tokens while their part of the entropy stays within a share. */
#ifndef TD_CORE_FILTERS_TOP_H_H
#define TD_CORE_FILTERS_TOP_H_H

#include "core/filters/cuts.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/select.h"

#define TD_TOP_H_TOKENS 100

/* The m of the first n listed tokens. Each -r ln r is taken over the second token's r, so that none
 * underflows where the first has nearly all the weight. */
TD_INLINE uint32_t td_count_within_entropy(const td_row *row, uint32_t n, td_scale scale) {
    const td_rank *list = td_list(row);
    const td_scale by_second = td_filter_scale(row, td_rank_value(list[1]));
    const td_stretch stretch = td_my_stretch(n);
    double *terms = td_sums(row), mine = 0, entropy = 0;
    td_team_sync(); /* members may still be searching the last sums */
    for (uint32_t i = stretch.start; i < stretch.end; i++)
        mine += terms[i] = i ? td_weight(by_second, td_rank_value(list[i])) : 0;
    const double others = td_team_sum(mine);
    const double rest = others * exp(td_log_weight(scale, by_second.max)), log_total = log1p(rest);
    if (rest == 0)
        return 1;
    mine = 0;
    for (uint32_t i = stretch.start; i < stretch.end; i++)
        mine += terms[i] = i ? terms[i] * (log_total - td_log_weight(scale, td_rank_value(list[i])))
                             : others * (log_total / rest);
    double running = td_team_scan(mine, &entropy);
    uint32_t passing = 0, m = 0;
    for (uint32_t i = stretch.start; i < stretch.end; i++)
        passing += (running += terms[i]) <= row->settings.top_h * entropy / TD_SLACK;
    td_team_count(passing, &m);
    return m;
}

TD_NOINLINE td_kept td_apply_top_h(td_row *row, td_kept kept) {
    kept = td_list_best(row, kept, TD_TOP_H_TOKENS);
    if (kept.listed < 2)
        return kept;
    const uint32_t m = td_count_within_entropy(row, TD_MIN(kept.listed, TD_TOP_H_TOKENS),
                                               td_filter_scale(row, kept.max));
    return td_keep_first(row, kept, m, TD_ON(row, KEEP_TIES));
}

#endif
