/* The numbers beside the tokens: logprobs, entropy and support. */
#ifndef TD_CORE_OUTPUT_LOGPROBS_H
#define TD_CORE_OUTPUT_LOGPROBS_H

#include "core/edits/history.h"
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
    TD_SHARE_RESULTS (i, (uint32_t)row->plan->top_ids.length - start) {
        td_put_integer(&row->top_ids, start + i, -1);
        td_put_float(&row->top_logprobs, start + i, -INFINITY);
    }
}

/* For a row with no distribution. */
TD_NOINLINE void td_report_nothing(const td_row *row) {
    TD_SHARE_RESULTS (draw, (uint32_t)row->plan->logprob.length)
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
    const uint32_t draws = td_team() ? 0 : (uint32_t)row->plan->tokens.length;
    const bool together = TD_ON(row, IDS); /* it takes the team to find an id */
    TD_ROLLED_IN_TEAMS
    for (uint32_t draw = together ? 0 : td_member(); draw < draws;
         draw += together ? 1 : td_members()) {
        const float x = td_given_value(row, td_id_at(&row->tokens, draw));
        if (draw % td_members() == td_member())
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
            if (undone && !summarises && row->plan->top_ids.length)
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

/* Sorts more than the shortlist holds into top_ids itself. The crew must be one team. */
TD_NOINLINE const td_rank *td_rank_many(td_row *row, td_kept kept, uint32_t wanted) {
    td_rank *ranks = (td_rank *)row->top_ids.data;
    kept.range.lo = td_select(row, &kept, wanted);
    td_gather_range(row, kept.range, ranks, wanted);
    td_sort_in_place(row, ranks, wanted);
    return ranks;
}

/* After the draws. `max` is that of all candidates, and `drawn` the winner if there is one draw.
 * For logprobs that are not of the kept set, only what `kept` lists is used. */
TD_INLINE void td_report(td_row *row, td_kept kept, float max, td_rank drawn) {
    const td_plan *plan = row->plan;
    const uint32_t id = td_rank_id(drawn, row->flip);
    float value = td_rank_value(drawn);
    td_team_sync(); /* the tokens are written */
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

    const td_scale scale = TD_ON(row, RAW_LOGPROBS) && row->logits ? td_scale_by(true, kept.max, 1)
                                                                   : td_draw_scale(row, kept.max);
    const td_totals totals = row->tallied ? row->tally : td_kept_totals(row, kept, scale);
    const uint32_t slots = (uint32_t)plan->top_ids.length,
                   wanted = (uint32_t)TD_MIN(totals.count, slots);
    const td_rank *ranks = td_list(row);
    if (wanted > row->list_size)
        ranks = td_rank_many(row, kept, wanted);
    else if (wanted > kept.listed)
        td_list_best(row, kept, wanted);
    if (td_team() || td_member() >= TD_MAX(slots, (uint32_t)plan->logprob.length))
        return;

    const double log_total = log1pf((float)(totals.mass - 1));
    const td_rank forced = plan->force_drawn ? td_rank_of(value, id, row->flip) : INT64_MAX;
    TD_SHARE (i, wanted) {
        const td_rank rank = i == slots - 1 ? TD_MIN(ranks[i], forced) : ranks[i];
        td_put_integer(&row->top_ids, i, td_rank_id(rank, row->flip));
        td_put_float(&row->top_logprobs, i, td_logprob(scale, log_total, td_rank_value(rank)));
    }
    td_pad_top(row, wanted);
    TD_SHARE (draw, (uint32_t)plan->logprob.length) {
        if (TD_ON(row, MANY_DRAWS))
            value = td_load_float(td_item(&row->logprob, draw), TD_FLOAT32);
        td_put_float(&row->logprob, draw, td_logprob(scale, log_total, value));
    }
    td_put_totals(row, (int64_t)totals.count,
                  (float)log_total - (float)totals.moment / (float)totals.mass);
}

#endif
