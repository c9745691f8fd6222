/* The numbers beside the tokens: logprobs, entropy and support. */
#ifndef TD_CORE_OUTPUT_LOGPROBS_H
#define TD_CORE_OUTPUT_LOGPROBS_H

#include "core/edits/history.h"
#include "core/output/softmax.h"
#include "core/plan/rules.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/select.h"
#include "core/select/sort.h"
#include "core/summary/summary.h"

TD_INLINE float td_logprob(td_scale scale, double log_total, float x) {
    return td_saturate(td_log_weight(scale, x) - log_total);
}

TD_INLINE void td_put_totals(const td_row *row, int64_t support, float entropy) {
    if (td_writes() && row->support.data)
        td_put_integer(&row->support, 0, support);
    if (td_writes() && row->entropy.data)
        td_put_float(&row->entropy, 0, entropy);
}

TD_INLINE void td_pad_top(const td_row *row, uint32_t start) {
    td_stretch padding = td_my_share(row, (uint32_t)row->plan->top_ids.length - start);
    TD_SHARE_RESULTS (i, padding) {
        td_put_integer(&row->top_ids, start + i, -1);
        td_put_float(&row->top_logprobs, start + i, -INFINITY);
    }
}

/* For a row with no distribution. */
TD_NOINLINE void td_report_nothing(const td_row *row) {
    const td_stretch draws = td_my_draws(row);
    TD_SHARE_RESULTS (draw, draws)
        td_put_float(&row->logprob, draw, NAN);
    td_pad_top(row, 0);
    td_put_totals(row, 0, NAN);
}

/* A token's value before the edits. A team's own. */
TD_INLINE float td_given_value(const td_row *row, int64_t id) {
    const uint32_t column = td_slot_of_id(row, id) - row->skew;
    return column < row->count ? td_load_float(td_item(&row->input, column), row->input.type) : NAN;
}

/* Puts those values in the place of the edited ones, for several draws. */
TD_NOINLINE void td_put_given_values(const td_row *row) {
    const td_stretch draws = td_my_draws(row);
    const bool together = TD_ON(row, IDS); /* it takes the team to find an id */
    TD_ROLLED_IN_TEAMS
    for (uint32_t draw = draws.start + (together ? 0 : td_member()); draw < draws.end && !td_team();
         draw += together ? 1 : td_members()) {
        const float x = td_given_value(row, td_id_at(&row->tokens, draw));
        if ((draw - draws.start) % td_members() == td_member())
            td_put_float(&row->logprob, draw, x);
        if (together && TD_MUST_STOP(row->plan))
            return;
    }
}

/* Turns from the kept set to all candidates, as they were given if the logprobs are raw. What is
 * listed stays so, unless that changes values or their order. */
TD_INLINE td_kept td_widen(td_row *row, td_kept kept, float max) {
    const uint32_t flip = td_flip_for(row->features); /* a greedy row had its own */
    const td_features undone = TD_ON(row, RAW_LOGPROBS) ? row->edits : row->edits & TD_F(CEILING);
    const bool stale = undone || flip != row->flip;
    const bool summarises = undone & TD_F(CEILING) || (undone && !row->tallied);
    if (stale) {
        td_team_sync(); /* all have seen the edits */
        if (td_leads()) {
            row->flip = flip;
            row->edits &= ~undone;
            row->weighed = false;
            row->totalled_to = INT64_MAX;
            if (undone && !summarises && td_reports_order(row->plan, row->features & TD_SERVED))
                row->scratch.max = row->scratch.given_max;
        }
        td_team_sync();
    }
    if (summarises) {
        td_summarise(row, td_first_group(row), row->slice.end);
        td_team_sync();
        max = td_row_max(row);
    }
    td_kept all = td_candidates(row, row->tallied ? row->tally_max : max);
    all.listed = stale ? 0 : kept.listed;
    all.listed_to = stale ? INT64_MAX : kept.listed_to;
    return all;
}

#if TD_SOLO /* the back end's own sort, with room for a copy */
TD_NOINLINE void td_sort_many(const td_row *row, td_rank *ranks, uint32_t n);
#else
#define td_sort_many td_sort_in_place
#endif

/* The ranks at some places of a top list that is longer than the shortlist. Those that are too many
 * for that too are sorted in top_ids itself. The crew must be one team. */
TD_NOINLINE const td_rank *td_rank_many(td_row *row, td_kept kept, td_stretch places) {
    const uint32_t n = places.end - places.start;
    td_rank *ranks = (td_rank *)row->top_ids.data + places.start;
    if (n == 0)
        return ranks;
    td_range range = {td_select(row, &kept, places.end), kept.range.hi};
    if (places.start)
        range.hi = td_select(row, &kept, places.start) - 1;
    td_gather_range(row, range, n > row->list_size ? ranks : td_unsorted(row), n);
    if (n > row->list_size) {
        td_sort_many(row, ranks, n);
        return ranks;
    }
    td_sort(row, n);
    return td_list(row);
}

TD_INLINE td_scale td_report_scale(const td_row *row, float max) {
    return TD_ON(row, RAW_LOGPROBS) && row->logits ? td_scale_by(true, max, 1)
                                                   : td_draw_scale(row, max);
}

/* A member's own. `ranks` are those of this share's places in the top list. Where there is one
 * draw, `id` and `value` are its token's. */
TD_INLINE void td_put_report(const td_row *row, const td_plan *plan, float max, td_totals totals,
                             const td_rank *ranks, uint32_t id, float value) {
    const uint32_t slots = (uint32_t)plan->top_ids.length,
                   wanted = (uint32_t)TD_MIN(totals.count, slots);
    const td_stretch places = td_my_share(row, wanted), draws = td_my_draws(row);
    if (td_team() || td_member() >= TD_MAX(slots, draws.end))
        return;

    const td_scale scale = td_report_scale(row, max);
    const double log_total = td_log_total(totals);
    if (slots) {
        const td_rank forced = plan->force_drawn ? td_rank_of(value, id, row->flip) : INT64_MAX;
        TD_SHARE_RESULTS (i, places) {
            const td_rank rank =
                TD_MIN(ranks[i - places.start], i == slots - 1 ? forced : INT64_MAX);
            td_put_integer(&row->top_ids, i, td_rank_id(rank, row->flip));
            td_put_float(&row->top_logprobs, i, td_logprob(scale, log_total, td_rank_value(rank)));
        }
        td_pad_top(row, wanted);
    }
    TD_SHARE_RESULTS (draw, draws) {
        if (TD_ON(row, MANY_DRAWS))
            value = td_load_float(td_item(&row->logprob, draw), TD_FLOAT32);
        const bool missing = TD_ON(row, DISTINCT) && td_id_at(&row->tokens, draw) < 0;
        td_put_float(&row->logprob, draw,
                     missing ? -INFINITY : td_logprob(scale, log_total, value));
    }
    td_put_totals(row, (int64_t)totals.count, td_entropy(totals, (float)log_total));
}

/* After the draws. `max` is that of all candidates, and `drawn` the winner if there is one draw.
 * For logprobs that are not of the kept set, only what `kept` lists is used. */
TD_INLINE void td_report(td_row *row, td_kept kept, float max, td_rank drawn) {
    const td_plan *plan = row->plan;
    const uint32_t id = td_rank_id(drawn, row->flip);
    float value = td_rank_value(drawn);
    td_team_sync(); /* the tokens and the tally are written */
    if (TD_ON(row, RAW_LOGPROBS) && row->edits && TD_ON(row, MANY_DRAWS))
        td_put_given_values(row);
    else if (TD_ON(row, RAW_LOGPROBS) && row->edits)
        value = td_given_value(row, id);
    if (!TD_ON(row, KEPT_LOGPROBS))
        kept = td_widen(row, kept, max);
    if (kept.max > FLT_MAX) {
        td_report_nothing(row);
        return;
    }

    const td_totals totals =
        row->tallied ? row->tally : td_kept_totals(row, kept, td_report_scale(row, kept.max));
    const uint32_t wanted = (uint32_t)TD_MIN(totals.count, plan->top_ids.length);
    const td_stretch places = td_my_share(row, wanted);
    const td_rank *ranks = td_list(row) + places.start;
    if (wanted > row->list_size)
        ranks = td_rank_many(row, kept, places);
    else if (wanted > kept.listed)
        td_list_best(row, kept, wanted);
    td_put_report(row, plan, kept.max, totals, ranks, id, value);
}

#endif
