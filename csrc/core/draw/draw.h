/* A row's draws, each by the cheapest race that its kept set allows. */
#ifndef TD_CORE_DRAW_DRAW_H
#define TD_CORE_DRAW_DRAW_H

#include "core/draw/race.h"
#include "core/filters/chain.h"
#include "core/filters/nucleus.h"
#include "core/row/noise.h"
#include "core/row/put.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/select.h"

#define TD_FEW_DRAWS 16   /* more than these pay for an exact cut */
#define TD_FEW_TOKENS 256 /* so few are quicker to race from a list, if there are many draws */

TD_INLINE td_race td_plain_race(const td_row *row, td_scale scale, uint32_t draw) {
    td_race race = {scale, td_race_noise(row, draw), 0};
    return race;
}

/* Races without waiting for a pending top-p cut: a winner inside the nucleus is the nucleus's
 * winner, and one outside is a floor for the next race. `timed`: the groups' earliest arrivals
 * are in the summary. Only a token too close to call has the cut made, for this and later draws. */
TD_INLINE td_rank td_draw_from_row(td_row *row, td_filtered *filtered, td_scale scale,
                                   uint32_t draw, bool timed, bool keep_ties) {
    td_range range = filtered->kept.range;
    const td_race race = td_plain_race(row, scale, draw);
    const float weight = td_bound_groups(row, range, scale, draw, timed);
    for (double total = 0;;) {
        td_rank winner = td_race_in_row(row, range, race, weight);
        if (filtered->pending.share == 0 || winner == TD_NO_RANK)
            return winner;
        td_verdict verdict = td_test_nucleus(row, filtered->pending, winner, keep_ties, &total);
        if (verdict == TD_INSIDE)
            return winner;
        if (verdict == TD_OUTSIDE) {
            range.lo = winner + 1;
        } else {
            filtered->kept = td_cut_nucleus_slowly(row, filtered->kept, filtered->pending);
            filtered->pending.share = 0;
            range = filtered->kept.range;
        }
    }
}

/* With more draws than tokens, each member makes whole draws. */
TD_NOINLINE void td_draw_many(const td_row *row, uint32_t listed, td_scale scale) {
    TD_SHARE (draw, (uint32_t)row->plan->tokens.length) {
        if (draw % 256 == 255 && TD_MUST_STOP(row->plan))
            return;
        td_put_token(row->plan, row, draw,
                     td_race_listed(row, listed, td_plain_race(row, scale, draw), 0, 1).rank);
    }
}

/* Writes the tokens, with no sync after them. */
TD_INLINE void td_draw(const td_plan *plan, td_row *row, td_filtered filtered, td_scale scale,
                       bool timed) {
    const uint32_t draws = (uint32_t)plan->tokens.length;
    if (draws > TD_FEW_DRAWS) {
        filtered.kept = td_try_listing(row, filtered.kept, TD_FEW_TOKENS);
        if (td_is_listed(filtered.kept) && draws >= filtered.kept.listed) {
            td_draw_many(row, filtered.kept.listed, scale);
            return;
        }
    }
    for (uint32_t draw = 0; draw < draws && !(draw && TD_MUST_STOP(plan)); draw++) {
        const uint32_t listed = filtered.kept.listed;
        td_rank winner = TD_NO_RANK;
        if (!td_is_listed(filtered.kept) || filtered.pending.share != 0)
            winner = td_draw_from_row(row, &filtered, scale, draw, timed && draw == 0,
                                      plan->ties == TD_TIES_KEEP);
        else if (listed == 1)
            winner = td_list(row)[0];
        else
            winner = td_winner(td_race_listed(row, listed, td_plain_race(row, scale, draw),
                                              td_member(), td_members()))
                         .rank;
        if (td_leads())
            td_put_token(plan, row, draw, winner);
    }
}

#endif
