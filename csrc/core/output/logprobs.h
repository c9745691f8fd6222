/* The numbers beside the tokens: logprobs, entropy and support. */
#ifndef TD_CORE_OUTPUT_LOGPROBS_H
#define TD_CORE_OUTPUT_LOGPROBS_H

#include "core/plan/rules.h"
#include "core/row/open.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/select.h"
#include "core/select/sort.h"
#include "core/summary/summary.h"

TD_INLINE float td_logprob(td_scale scale, double log_total, float x) {
    return td_saturate(td_log_weight(scale, x) - log_total);
}

TD_INLINE void td_put_totals(const td_row *row, int64_t support, float entropy) {
    if (td_leads() && row->plan->support.length)
        td_put_integer(row, &row->plan->support, 0, support);
    if (td_leads() && row->plan->entropy.length)
        td_put_float(row, &row->plan->entropy, 0, entropy);
}

TD_INLINE void td_pad_top(const td_row *row, uint32_t start) {
    TD_SHARE (i, (uint32_t)row->plan->top_ids.length - start) {
        td_put_integer(row, &row->plan->top_ids, start + i, -1);
        td_put_float(row, &row->plan->top_logprobs, start + i, -INFINITY);
    }
}

/* For a row with no distribution. */
TD_NOINLINE void td_report_nothing(const td_row *row) {
    TD_SHARE (draw, (uint32_t)row->plan->logprob.length)
        td_put_float(row, &row->plan->logprob, draw, NAN);
    td_pad_top(row, 0);
    td_put_totals(row, 0, NAN);
}

TD_INLINE uint32_t td_drawn_id(const td_row *row, uint32_t draw) {
    const td_array *tokens = &row->plan->tokens;
    return (uint32_t)td_load_integer(td_place(row, tokens, draw), tokens->type);
}

TD_INLINE float td_drawn_value(const td_row *row, uint32_t draw) {
    return td_load_float(td_place(row, &row->plan->logprob, draw), TD_FLOAT32);
}

/* Summarises the row as it was given, and looks up the drawn tokens' values in it. */
TD_NOINLINE void td_undo_edits(td_row *row) {
    const td_plan *plan = row->plan;
    if (td_leads()) {
        td_drop_edits(row);
        row->weighed = false;
    }
    td_team_sync();
    td_summarise(row, row->summary, 0, row->groups);
    for (uint32_t draw = 0; draw < plan->tokens.length && !TD_MUST_STOP(plan); draw++) {
        const uint32_t column = td_slot_of_id(row, td_drawn_id(row, draw)) - row->skew;
        if (draw % td_members() == td_member() && column < row->count)
            td_put_float(row, &plan->logprob, draw,
                         td_load_float(td_item(&row->input, column), row->input.type));
    }
    td_team_sync();
}

/* Brings back the best tokens, where a filter dropped them. */
TD_NOINLINE void td_lift_ceiling(td_row *row) {
    td_team_sync(); /* all have seen the ceiling */
    if (td_leads())
        row->ceiling = INT64_MAX;
    td_team_sync();
    td_summarise(row, row->summary, 0, row->groups);
}

/* Sorts the first `wanted` of the kept into the shortlist or, if that is too short, into top_ids
 * itself. Returns where they are. */
TD_INLINE const td_rank *td_rank_best(td_row *row, td_kept kept, uint32_t wanted) {
    if (wanted <= row->list_size) {
        if (kept.listed < wanted)
            td_list_more(row, kept, wanted);
        return td_list(row);
    }
    td_rank *ranks = (td_rank *)td_place(row, &row->plan->top_ids, 0);
    kept.range.lo = td_select(row, &kept, wanted, false);
    td_gather_range(row, kept.range, ranks, wanted);
    td_sort_in_place(row, ranks, wanted);
    return ranks;
}

TD_INLINE void td_report_top(td_row *row, td_kept kept, td_scale scale, td_totals totals,
                             td_rank drawn) {
    const td_plan *plan = row->plan;
    const uint32_t slots = (uint32_t)plan->top_ids.length;
    const uint32_t wanted = (uint32_t)TD_MIN(totals.count, slots);
    const td_rank *ranks = td_rank_best(row, kept, wanted);
    const double log_total = log(totals.mass);
    TD_SHARE (i, wanted) {
        td_rank rank = plan->force_drawn && i == slots - 1 ? TD_MIN(ranks[i], drawn) : ranks[i];
        td_put_integer(row, &plan->top_ids, i, td_rank_id(rank, row->flip));
        td_put_float(row, &plan->top_logprobs, i,
                     td_logprob(scale, log_total, td_rank_value(rank)));
    }
    td_pad_top(row, wanted);
    TD_SHARE (draw, (uint32_t)plan->logprob.length)
        td_put_float(row, &plan->logprob, draw,
                     td_logprob(scale, log_total, td_drawn_value(row, draw)));
    td_put_totals(row, (int64_t)totals.count, (float)(log_total - totals.moment / totals.mass));
}

/* After the draws. `row_max` is that of all candidates. */
TD_NOINLINE void td_report(td_row *row, td_kept kept, float row_max) {
    const td_plan *plan = row->plan;
    td_team_sync(); /* the tokens are written */
    if (plan->logprobs_of != TD_OF_KEPT) {
        if (td_leads())
            row->flip = td_flip_for(plan->ties); /* a greedy row had its own */
        if (plan->logprobs_of == TD_OF_RAW && plan->edits) {
            td_undo_edits(row);
            row_max = td_row_max(row);
        } else if (row->ceiling != INT64_MAX) {
            td_lift_ceiling(row);
        }
        if (row_max > FLT_MAX) {
            td_report_nothing(row);
            return;
        }
        td_team_sync();
        kept = td_candidates(row, row_max);
    }
    float temperature = plan->logprobs_of == TD_OF_RAW ? 1 : td_temperature(&row->settings);
    td_scale scale = td_make_scale(row->logits, kept.max, temperature);
    td_rank drawn = td_rank_of(td_drawn_value(row, 0), td_drawn_id(row, 0), row->flip);
    td_report_top(row, kept, scale, td_kept_totals(row, kept, scale), drawn);
}

#endif
