/* The gradient of a row's scores. One pass writes every column as if no token had been scored, and
 * the scored ones are then written again. */
#ifndef TD_CORE_OUTPUT_GRADIENT_H
#define TD_CORE_OUTPUT_GRADIENT_H

#include "core/edits/history.h"
#include "core/edits/logit.h"
#include "core/edits/read.h"
#include "core/output/logprobs.h"
#include "core/output/scored.h"
#include "core/output/softmax.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/sweep.h"
#include "core/row/table.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/within.h"

/* Down to td_write_slopes, functions are a member's own. */

/* How fast a token's edited logit moves with the given one. */
TD_INLINE float td_slope_of_edits(const td_row *row, uint32_t slot) {
    const td_scratch *scratch = &row->scratch;
    if (!td_reads_through(row, TD_F(PENALTIES)))
        return 1;
    const uint32_t patched =
        td_has_twins(row) ? td_find_cell(row->twins, td_token(row, slot))->word - 1 : slot;
    if (patched == TD_NO_SLOT || !td_is_touched(scratch, patched))
        return 1;
    const uint32_t patch = td_patch_at(scratch, patched), marks = scratch->marks[patch];
    if (!(marks & (TD_IN_PROMPT | TD_OCCURRENCES)) || marks & TD_LISTED_EXEMPT)
        return 1;
    float x = td_load_float(td_item(&row->input, slot - row->skew), row->input.type);
    if (TD_ON(row, DENSE_BIAS))
        x += td_load_float(td_item(&row->bias, slot - row->skew), row->bias.type);
    if (marks & TD_BIASED)
        x += scratch->biases[patch];
    return x > 0 ? TD_MIN(1 / row->settings.repetition_penalty, FLT_MAX)
                 : row->settings.repetition_penalty;
}

/* From the gradient of its edited logit. */
TD_NOINLINE void td_put_edited_slope(const td_row *row, uint32_t slot, float slope) {
    td_store_float(td_item(&row->gradient, slot - row->skew), row->gradient.type,
                   slope * td_slope_of_edits(row, slot));
}

TD_NOINLINE void td_put_slopes_singly(const td_row *row, uint32_t g, const float *slopes) {
    TD_ROLLED
    for (int j = 0; j < TD_SPAN; j++) {
        const uint32_t column = td_column_of(row, g, j);
        if (column < row->plan->gradient.length)
            td_store_float(td_item(&row->gradient, column), row->gradient.type, slopes[j]);
    }
}

TD_INLINE void td_put_words(char *to, const void *from, size_t bytes) {
#if TD_SOLO
    memcpy(to, from, bytes);
#else
    TD_UNROLL
    for (size_t i = 0; i < bytes / sizeof(td_quartet); i++) {
        td_quartet four;
        memcpy(&four, (const char *)from + i * sizeof four, sizeof four);
        ((td_quartet *)to)[i] = four;
    }
#endif
}

TD_INLINE void td_narrow_span(const float *span, td_type type, uint16_t *to) {
    TD_EACH_ITEM (j, )
        to[j] = (uint16_t)td_narrow_to(span[j], type);
}

/* This member's span of group g. */
TD_INLINE void td_put_slopes(const td_row *row, uint32_t g, const float *slopes) {
    const td_view to = row->gradient;
    const uint32_t column = td_column_of(row, g, 0);
    const bool whole =
        td_slot(g, 0) >= row->skew && (int64_t)column + TD_SPAN <= row->plan->gradient.length;
    const bool adjacent =
        whole && (TD_SOLO ? to.stride == td_type_size(to.type) : td_holds_quartets(&to, column));
    if (!adjacent || to.type == TD_FLOAT64) {
        float copy[TD_SPAN]; /* which lets the original stay in registers */
        memcpy(copy, slopes, sizeof copy);
        td_put_slopes_singly(row, g, copy);
    } else if (to.type == TD_FLOAT32) {
        td_put_words(td_item(&to, column), slopes, TD_SPAN * sizeof *slopes);
    } else {
        uint16_t halves[TD_SPAN];
        to.type == TD_BFLOAT16 ? td_narrow_span(slopes, TD_BFLOAT16, halves)
                               : td_narrow_span(slopes, TD_FLOAT16, halves);
        td_put_words(td_item(&to, column), halves, sizeof halves);
    }
}

/* Every column, with no sync after. Those below `lo` get 0, as all do if `given` is NULL. */
TD_NOINLINE void td_write_slopes(const td_row *row, const td_slopes *given, td_rank lo,
                                 bool summarised) {
    const uint32_t groups = td_count_groups(row->skew, (uint32_t)row->plan->gradient.length);
    const td_range range = {lo, INT64_MAX};
    const bool all = td_covers_row(row, range); /* and then the summary may be of other values */
    const bool penalised =
        td_reads_through(row, TD_F(PENALTIES)) && row->settings.repetition_penalty != 1;
    const td_reader reader = td_make_reader(row);
    td_slopes slopes = {0};
    if (given)
        slopes = *given;
    TD_ROLLED_IN_TEAMS
    for (uint32_t g = td_member() / TD_PARTS; g < groups; g += td_members() / TD_PARTS) {
        float buffer[TD_SPAN], results[TD_SPAN];
        if (!given || g >= row->groups || (summarised && !all && !td_group_reaches(row, g, lo))) {
            TD_EACH_VEC (j)
                td_vec_store(results + j, td_vec_splat(0));
            td_put_slopes(row, g, results);
            continue;
        }
        const uint32_t later = g + TD_TURNS_AHEAD * td_members() / TD_PARTS;
        if ((all || !summarised) && later < row->groups)
            td_expect_span(reader, later);
        const float *span = td_read_span_by(row, reader, g, buffer);
        const td_bits kept = all ? TD_WHOLE_SPAN : td_reach_rank(row, g, span, lo);
        TD_EACH_VEC (j)
            td_vec_store(results + j,
                         kept ? td_slopes_at(&slopes, td_vec_load(span + j)) : td_vec_splat(0));
        if (!all)
            td_keep(kept, results, 0, results);
        td_put_slopes(row, g, results);
        if (!penalised)
            continue;
        const td_bits touched = td_has_twins(row) ? TD_WHOLE_SPAN : td_touched_bits(row, g);
        TD_EACH_BIT (j, touched & td_reach(span, -FLT_MAX))
            td_put_edited_slope(row, td_slot(g, j), td_pick(results, j));
    }
}

TD_INLINE float td_pull_of(const td_row *row, uint32_t j) {
    return td_real_at(&row->plan->logprob_grad, row->index, j);
}

/* For several tokens: a table whose words are the sums of their pulls, added first to last. It has
 * no cells if no token is scored twice. */
TD_NOINLINE td_table td_add_up_pulls(const td_row *row, uint32_t m) {
    const td_table table = {row->scratch.pulls, (uint32_t)(td_table_cells(m) - 1)},
                   none = {NULL, 0};
    bool twice = false;
    td_clear_table(table);
    TD_SHARE (j, m) {
        const int64_t id = td_id_at(&row->scored, j);
        if (td_is_token_id(id))
            twice |= td_atomic_fill(&td_claim_cell(table, (uint32_t)id)->word,
                                    td_float_bits(-0.0f)) != 0;
    }
    if (!td_team_any(twice))
        return none;
    for (uint32_t j = 0; j < m; j++) {
        const int64_t id = td_id_at(&row->scored, j);
        if (td_is_token_id(id) && (uint32_t)id % td_members() == td_member()) {
            td_cell *cell = td_find_cell(table, (uint32_t)id);
            if (cell->tag) /* unless the tokens change during the call */
                cell->word = td_float_bits(td_bits_float(cell->word) + td_pull_of(row, j));
        }
    }
    td_team_sync();
    return table;
}

/* With no sync after. */
TD_NOINLINE void td_differentiate(const td_row *row, td_membership members, td_softmax softmax,
                                  bool summarised) {
    const uint32_t m = (uint32_t)row->plan->scored.length;
    double pull = 0;
    TD_EACH_SCORED (j, m) {
        const td_scored token = td_find_member(row, members, j);
        pull += token.mine && token.rank != TD_NO_RANK ? td_pull_of(row, j) : 0;
    }
    const td_slopes slopes =
        td_make_slopes(td_report_scale(row, softmax.max), softmax, (float)td_team_sum(pull),
                       td_real_at(&row->plan->entropy_grad, row->index, 0));
    td_write_slopes(row, &slopes, members.lo, summarised);
    td_table pulls = {NULL, 0};
    if (m > 1)
        pulls = td_add_up_pulls(row, m);
    /* The member that writes a column again is not the one that wrote it first. */
    td_team_sync();
    TD_EACH_SCORED (j, m) {
        const td_scored token = td_find_member(row, members, j);
        if (!token.mine || token.rank == TD_NO_RANK || token.slot == TD_NO_SLOT)
            continue;
        const float own =
            pulls.cells
                ? td_bits_float(td_find_cell(pulls, td_rank_id(token.rank, row->flip))->word)
                : td_pull_of(row, j);
        td_put_edited_slope(row, token.slot,
                            td_slope_of_scored(slopes, td_rank_value(token.rank), own));
    }
}

#endif
