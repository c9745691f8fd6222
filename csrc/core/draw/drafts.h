/* One position of a speculative sequence, under the rejection rule. */
#ifndef TD_CORE_DRAW_DRAFTS_H
#define TD_CORE_DRAW_DRAFTS_H

#include "core/base/philox.h"
#include "core/draw/race.h"
#include "core/row/noise.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/sweep.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/totals.h"
#include "core/select/within.h"

/* A member's share of the items of a narrower drafter's row, from a group on. */
TD_NOINLINE double td_sum_draft_items(const td_row *row, uint32_t first_group) {
    const td_stretch columns = td_sliced_columns(row);
    const uint32_t start =
        TD_MAX(TD_MAX(first_group * TD_GROUP, row->skew) - row->skew, columns.start);
    const uint32_t end = (uint32_t)TD_MIN(columns.end, row->plan->draft_probs.length);
    double sum = 0;
    TD_SHARE (i, TD_MAX(end, start) - start) {
        const float prob = td_draft_prob(row, start + i + row->skew);
        sum += prob >= 0 ? prob : INFINITY;
    }
    return sum;
}

/* Sums the draft's probabilities into the row, and says whether they can be used. */
TD_NOINLINE bool td_sum_draft_probs(td_row *row) {
    const uint32_t width = (uint32_t)TD_MIN(row->plan->draft_probs.length, row->count);
    /* A span's loads may reach into the next group, as far as the target's row does. */
    const uint32_t safe =
        width < row->count ? TD_MAX((width + row->skew) / TD_GROUP, 1) - 1 : UINT32_MAX;
    double total = width < row->count ? td_sum_draft_items(row, safe) : 0;
    TD_EACH_SLICED (g, row) {
        if (g >= safe)
            break;
        const uint32_t later = g + TD_TURNS_AHEAD * td_members() / TD_PARTS;
        if (td_is_sliced(row, later) && td_column_of(row, later, 0) < width)
            td_expect(td_item(&row->draft_probs, td_column_of(row, later, 0)));
        float buffer[TD_SPAN];
        const float *span = td_read_view(row, &row->draft_probs, g, 0, buffer);
        double sum = 0;
        TD_EACH_ITEM (j, reduction(+ : sum))
            sum += span[j];
        total += td_span_max(span, false) <= FLT_MAX ? sum : INFINITY;
    }
    total = td_crew_sum(total);
    if (td_leads())
        row->draft_total = total;
    td_team_sync();
    return total > 0 && total <= DBL_MAX;
}

TD_NOINLINE td_fault td_find_draft_fault(const td_row *row) {
    int64_t first = INT64_MAX;
    TD_SHARE (column, row->count) {
        const float prob = td_draft_prob(row, column + row->skew);
        if (!(prob >= 0 && prob <= FLT_MAX))
            first = TD_MIN(first, column);
    }
    first = ~td_team_max(~first);
    td_fault fault = {TD_CAUSE_DRAFT, -1, 0};
    if (first != INT64_MAX) {
        fault.where = (int32_t)first;
        fault.value = td_draft_prob(row, (uint32_t)first + row->skew);
    }
    return fault;
}

/* The draft's rank after the edits, or TD_NO_RANK if it is not kept. */
TD_INLINE td_rank td_rank_of_draft(const td_row *row, td_kept kept, uint32_t slot) {
    td_rank rank = TD_NO_RANK;
    if (td_is_listed(kept)) {
        TD_SHARE (i, kept.listed)
            rank = td_rank_id(td_list(row)[i], row->flip) == row->draft ? td_list(row)[i] : rank;
        return td_team_max(rank);
    }
    if (slot != TD_NO_SLOT && td_is_sliced(row, slot / TD_GROUP) && td_member() < TD_PARTS) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, slot / TD_GROUP, buffer);
        TD_EACH_BIT (j, td_ranks_within(row, slot / TD_GROUP, span, kept.range)) {
            if (td_slot(slot / TD_GROUP, j) == slot)
                rank = td_rank_at(row, slot / TD_GROUP, span, j);
        }
    }
    return td_crew_max(rank);
}

/* `bounded` is what td_bound_groups returned, or negative before it is called. */
TD_NOINLINE td_rank td_race_rest(td_row *row, td_kept kept, td_race race, float *bounded) {
    if (td_is_listed(kept) && !TD_ON(row, IDS))
        return td_race_list(row, kept.listed, race);
    if (*bounded < 0)
        *bounded = td_bound_groups(row, kept.range, race.scale, 0);
    return td_race_in_row(row, kept.range, race, *bounded);
}

/* Writes and returns the draft if it is accepted, and otherwise the winner on what is left, with no
 * sync after.
 *
 * Both depend on the kept weight Z. The test is monotone in it, and each score linear. So what
 * comes out at both ends of a rough Z's error also comes out in between. */
TD_NOINLINE td_rank td_accept_or_redraw(td_row *row, td_kept kept, td_scale scale) {
    const uint32_t slot = td_slot_of_id(row, row->draft);
    const double prob = slot == TD_NO_SLOT ? 0 : td_draft_prob(row, slot);
    const double total = row->draft_total, coin = td_coin(row, TD_KIND_DRAFT);
    const td_rank draft = td_rank_of_draft(row, kept, slot);
    const double weight = draft == TD_NO_RANK ? 0 : td_weight(scale, td_rank_value(draft));
    td_race race = {scale, td_race_noise(row, 0), 0};
    td_rank ends[2] = {TD_NO_RANK, TD_NO_RANK};
    float bounded = -1;
    for (int exact = TD_ON(row, EXACT) || td_is_listed(kept); exact < 2; exact++) {
        const double mass = td_mass_of(row, kept, scale, exact, !TD_ON(row, TEMPERATURE_LAST));
        bounded = -1; /* a survey overwrites the bounds */
        for (int end = 0; end < 2 - exact; end++) {
            race.handicap = mass / total * (exact ? 1 : 1 + (2 - 4 * end) * TD_ROUGH);
            ends[end] = coin * prob * race.handicap < weight /* u q < p, on the scale of weights */
                            ? draft
                            : td_race_rest(row, kept, race, &bounded);
        }
        if (ends[0] == ends[1] && ends[0] != TD_NO_RANK)
            break;
    }
    race.handicap = 0;
    const td_rank token = ends[0] == TD_NO_RANK ? td_race_rest(row, kept, race, &bounded) : ends[0];
    if (td_writes())
        td_put_token(row, 0, token);
    return token;
}

#endif
