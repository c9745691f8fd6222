/* The quick route for rows with no top-k: no filter, min-p, top-p or both.
 *
 * In a wave, each team gathers the tokens that would reach some score if they arrived first in
 * their group, and races them, one to a thread. Top-p then tests the winner, as in
 * td_draw_from_row. */
#ifndef TD_CUDA_ROUTES_RACE_CUH
#define TD_CUDA_ROUTES_RACE_CUH

#include "routes/route.cuh"
#include "team/lists.cuh"
#include "team/team.cuh"

#include "core/filters/nucleus.h"
#include "core/plan/rules.h"
#include "core/row/span.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/summary/summary.h"

TD_INLINE bool td_is_quick_race(const td_row *row) {
    const bool plain_nucleus = row->weighed && !TD_ON(row, TEMPERATURE_LAST) &&
                               !(TD_ON(row, MIN_P_FIRST) && TD_ON(row, MIN_P));
    return td_has_only(row, TD_AROUND_A_ROUTE | TD_F(TOP_P) | TD_F(MIN_P)) &&
           td_cuts_are_plain(row) && (!TD_ON(row, TOP_P) || plain_nucleus) &&
           td_is_moderate(td_temperature(&row->settings));
}

/* The best value of some groups, and their weight: for logits, relative to that. */
struct __align__(8) td_heap {
    float max, weight;
};

/* Of the groups from `floor` up, by their masses if the row has them, else by their maxima. With
 * masses and no more than 32 groups for a thread, the weight is within TD_ROUGH. `fine` is log2(e)
 * over the draw's temperature. */
TD_INLINE td_heap td_weigh_groups(const td_row *row, float fine, float floor) {
    const float *maxima = row->scratch.max, *masses = row->scratch.mass;
    const bool logits = row->logits, weighed = row->weighed;
    auto factor = [=](float max, float above) {
        return logits ? td_fast_exp2((max - fmaxf(above, -FLT_MAX)) * fine) : 1;
    };
    td_heap mine = {row->blank, 0};
    TD_EACH_GROUP (g, row)
        mine.max = fmaxf(mine.max, maxima[g]);
    TD_EACH_GROUP (g, row) {
        const float max = maxima[g], mass = weighed ? masses[g] : logits ? 1 : max;
        mine.weight += max >= floor ? mass * factor(max, mine.max) : 0;
    }
    return td_crew_reduce<td_heap>(mine, {row->blank, 0}, [=](td_heap each) {
        const float max = td_warp_max(each.max);
        return td_heap{max, td_warp_sum(each.weight * factor(each.max, max))};
    });
}

/* Gathers into td_unsorted the slice's tokens from `floor` up that may score `least`. Returns how
 * many, and drops those past the shortlist's size. A group's floor is set 2^-10 of a weight too
 * low, and rounded down, which covers every approximation in it. */
TD_INLINE uint32_t td_gather_hopeful(td_row *row, td_scale scale, float floor, float least) {
    const float *maxima = row->scratch.max, *earliest = row->scratch.bound;
    const float needed = least * (1 - 0x1p-10f),
                per_octave = td_temperature(&row->settings) * (float)TD_LN_2;
    auto floor_of = [=](uint32_t g) {
        const float weight = needed * earliest[g];
        return fmaxf(floor, scale.logits ? __fmaf_rd(td_fast_log2(weight), per_octave, scale.max)
                                         : __fmul_rd(weight, scale.max));
    };
    const uint32_t queued = td_queue_by(row, maxima, floor_of), room = row->list_size;
    td_rank *to = td_unsorted(row);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span_here(row, g, buffer);
        const td_bits bits = td_reach(span, floor_of(g));
        td_append_ranks(row, g, span, bits, NULL, to, room);
    }
    return td_team_claimed();
}

/* Races the tokens from `lo` up of the n that each team has of its own. An infinite lead says that
 * a team had too many. */
TD_INLINE td_lead td_race_roughly(const td_row *row, const td_rank *ranks, uint32_t n,
                                  td_scale scale, td_rank lo) {
    const bool too_many = n > row->list_size;
    td_lead lead = {too_many ? INFINITY : 0, 0, TD_NO_RANK};
    TD_SHARE (i, too_many ? 0 : n) {
        const td_rank rank = ranks[i];
        const float score =
            __fdividef(td_rough_weight(scale, td_rank_value(rank)), td_rough_arrival(row, rank));
        lead = td_enter_roughly(lead, rank >= lo ? score : 0, rank);
    }
    return td_crew_reduce(lead, TD_NO_LEAD, td_by_lead());
}

/* What ranks before a token weighs at most the rest of the row, which settles the heavy ones. */
TD_INLINE bool td_is_surely_inside(td_nucleus nucleus, td_rank rank, float total) {
    const double rest = total * (1 + TD_ROUGH) -
                        td_rough_weight(nucleus.scale, td_rank_value(rank)) * (1 - TD_ROUGH);
    return td_compare_roughly(0, rest, nucleus.share * total) == TD_INSIDE;
}

TD_INLINE bool td_quick_race(td_row *row, td_outcome *outcome) {
    if (!row->timed)
        td_time_groups(row, 0); /* each thread those that it reads back first */
    const float fine = TD_ON(row, TEMPERATURE_LAST)
                           ? (float)TD_LOG2_E / td_temperature(&row->settings)
                           : row->mass_scale;
    td_heap heap = td_weigh_groups(row, fine, -INFINITY);
    const float max = heap.max;
    if (td_is_bad(row, max) || !(row->logits || td_is_moderate(max)))
        return false;
    const td_scale scale = {0,          max, 1, 1, row->logits ? fine : __fdividef(1, max),
                            row->logits}; /* for rough weights alone */
    const float total = row->logits ? heap.weight : heap.weight * scale.fine;
    const bool totalled =
        row->weighed && row->plan->slice_groups <= 32 * blockDim.x && total <= FLT_MAX;
    td_kept kept = td_candidates(row, max);
    td_nucleus nucleus = {kept.range, INT64_MAX, row->settings.top_p * TD_SLACK, scale};

    /* Logprobs of the kept set need the exact cut, and the draw alone only a test of its winner. */
    const bool cuts = TD_ON(row, TOP_P) && TD_ON(row, KEPT_LOGPROBS),
               tests = TD_ON(row, TOP_P) && !cuts;
    if (cuts) {
        nucleus.scale = td_filter_scale(row, max);
        kept = td_cut_nucleus_slowly(row, kept, nucleus, totalled ? total : 0);
    }
    float weight = total;
    if (TD_ON(row, MIN_P)) {
        kept = td_cut(row, kept,
                      td_weight_floor(td_filter_scale(row, max), row->settings.min_p * TD_SLACK));
        /* Where so few groups can pass, a crew opens them all sooner than it weighs them. */
        const bool few =
            td_teams() > 1 && total <= 1024 * row->settings.min_p && !TD_ON(row, TEMPERATURE_LAST);
        weight = few ? 1
                     : td_weigh_groups(row, fine, td_rank_value(kept.range.lo)).weight *
                           (row->logits ? 1 : scale.fine);
    }

    /* See td_race_in_row for the scores of the waves. A listed set needs none. */
    const bool listed = cuts && td_is_listed(kept);
    td_rank lo = kept.range.lo;
    float least = listed ? 0x1p-7f : weight * 0.25f;
    double base_total = 0;
    uint32_t n = td_team() ? 0 : kept.listed;
    if (cuts)
        __syncthreads(); /* all are done with the sums */
    for (bool gathers = !listed, may_rise = true;; may_rise = false) {
        if (!(least > 0x1p-8f && least <= FLT_MAX))
            return false;
        if (gathers)
            n = td_gather_hopeful(row, scale, td_rank_value(lo), least);
        const td_lead lead =
            td_race_roughly(row, listed ? td_list(row) : td_unsorted(row), n, scale, lo);
        gathers = lead.best > FLT_MAX || td_close_to(lead) < least;
        if (lead.best > FLT_MAX && !may_rise)
            return false;
        if (gathers) { /* too many come from a flat row, whose maxima understate its weight */
            least *= lead.best > FLT_MAX ? 16 : 0.25f;
            continue;
        }
        if (lead.second >= td_close_to(lead))
            return false;
        *outcome = {lead.rank, kept};
        if (!tests || (totalled && td_is_surely_inside(nucleus, lead.rank, total)))
            return true;
        const td_verdict verdict = td_test_nucleus(row, nucleus, lead.rank, false, &base_total);
        if (verdict != TD_OUTSIDE)
            return verdict == TD_INSIDE;
        lo = lead.rank + 1;
    }
}

#endif
