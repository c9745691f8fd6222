/* Opens a row: finds its arrays, reads its settings, and decides what its summary holds. */
#ifndef TD_CORE_ROW_OPEN_H
#define TD_CORE_ROW_OPEN_H

#include "core/base/philox.h"
#include "core/plan/rules.h"
#include "core/plan/settle.h"
#include "core/row/team.h"
#include "core/row/torch_noise.h"

/* Item i of this row of an array. */
TD_INLINE char *td_place(const td_row *row, const td_array *array, uint32_t i) {
    return td_array_item(array, row->index, i);
}

TD_INLINE td_view td_view_of(const td_row *row, const td_array *array) {
    td_view view = {NULL, 0, array->type, false};
    if (array->length > 0) {
        view.data = td_place(row, array, 0);
        view.stride = array->item_stride;
        view.packed = view.stride == td_type_size(view.type) &&
                      td_packs(view.data - row->skew * view.stride, view.type);
    }
    return view;
}

TD_INLINE void td_read_settings(const td_plan *plan, const uint32_t *index, td_row *row) {
    TD_SHARE (i, TD_SETTING_COUNT) {
        const td_row_setting *column = &plan->per_row[i];
        td_value value = plan->constants.all[i];
        bool accepted = true;
        if (plan->varying >> i & 1) {
            if (column->type == TD_INDEX) {
                value.integer += td_row_offset(index, column->row_stride);
                accepted = td_accepts(TD_WORD, value, 0);
            } else {
                accepted =
                    td_read_setting((td_domain)column->domain, td_setting_item(column, index),
                                    column->type, plan->input.length, &value);
            }
        }
        if (plan->verify && i == TD_SETTING_step && accepted)
            value.integer += index[0];
        row->settings.all[i] = value;
        row->refused[i] = !accepted;
    }
}

TD_INLINE td_fault td_check_settings(const td_plan *plan, const td_row *row) {
    td_fault fault = {TD_CAUSE_NONE, 0, 0};
    bool refused = false;
    TD_UNROLL
    for (int i = 0; i < TD_SETTING_COUNT; i++)
        refused |= row->refused[i];
    if (refused) {
        fault.cause = TD_CAUSE_SETTING;
    } else if (plan->advance || plan->verify) {
        bool narrow = plan->advance && plan->per_row[TD_SETTING_step].type == TD_INT32;
        if (row->settings.step + (plan->advance != 0) >
            (narrow ? INT32_MAX : (int64_t)UINT32_MAX)) {
            fault.cause = TD_CAUSE_LAST_STEP;
            fault.value = (double)row->settings.step;
        }
    }
    return fault;
}

/* Forgets the edits, which leaves the row as it was given. */
TD_INLINE void td_drop_edits(td_row *row) {
    row->bias.data = row->mask.data = NULL;
    row->bitmask.type = TD_NONE;
    row->patched = row->edited = false;
    row->ceiling = INT64_MAX;
}

/* All that does not depend on the settings. */
TD_INLINE void td_find_arrays(const td_plan *plan, uint32_t number, const uint32_t *index,
                              td_row *row) {
    row->number = number;
    memcpy(row->index, index, sizeof row->index);
    row->skew = plan->vocab_offset % TD_GROUP;
    row->first_id = plan->vocab_offset - row->skew;
    row->logits = plan->logits;
    row->exact = plan->routes & TD_ROUTE_EXACT;
    row->blank = plan->logits ? -INFINITY : 0;
    row->input = td_view_of(row, &plan->input);
    row->ids.data = NULL;
    row->id_limit = plan->id_limit;
    td_drop_edits(row);
    row->has_draft = false;
    if (plan->verify == TD_BY_CHANCE) {
        row->draft = td_draft_at(plan, index);
        row->draft_probs = td_view_of(row, &plan->draft_probs);
        row->has_draft = row->draft >= 0;
    }
    if (plan->edits) {
        row->ids = td_view_of(row, &plan->ids);
        row->bias = td_view_of(row, &plan->bias);
        row->mask = td_view_of(row, &plan->mask);
        row->bitmask = td_view_of(row, &plan->bitmask);
        row->bitmask_words = (uint32_t)TD_MIN(plan->bitmask.length, TD_MAX_TOKENS / 32);
        row->edited =
            row->ids.data || row->bias.data || row->mask.data || row->bitmask.type != TD_NONE;
    }
}

TD_INLINE void td_choose_route(const td_plan *plan, td_row *row) {
    const td_settings *settings = &row->settings;
    row->fault = td_check_settings(plan, row);
    row->count = row->fault.cause ? 0 : (uint32_t)settings->count;
    row->groups = row->count ? td_count_groups(plan->vocab_offset, row->count) : 0;
    row->greedy = td_is_greedy(settings);
    row->flip = row->greedy ? TD_LOWEST_ID_FIRST : td_flip_for(plan->ties);
    row->weighed = td_is_weighed(plan, settings);
    row->mass_scale = td_mass_scale(plan, settings);
    row->noise = plan->noise;
    if (plan->noise == TD_TORCH_CUDA)
        row->torch = td_open_torch_row(&plan->torch, settings);
    row->race_kind = plan->verify == TD_BY_CHANCE ? TD_KIND_DRAFT_RACE : TD_KIND_RACE;
    row->races = !td_is_shortlisted(plan, settings) && !plan->ids.type && plan->tokens.length > 0 &&
                 plan->noise == TD_OWN_NOISE;
}

TD_INLINE void *td_piece_at(const td_plan *plan, td_piece piece, char *near, char *far) {
    return (plan->layout.far >> piece & 1 ? far : near) + plan->layout.offset[piece];
}

TD_INLINE td_summary td_summary_at(const td_plan *plan, char *near, char *far) {
    td_summary summary = {(float *)td_piece_at(plan, TD_PIECE_MAX, near, far),
                          (float *)td_piece_at(plan, TD_PIECE_MASS, near, far),
                          (float *)td_piece_at(plan, TD_PIECE_BOUND, near, far)};
    return summary;
}

/* Gives a team its workspace, for all the rows that it will open. One member calls it. */
TD_INLINE void td_attach(const td_plan *plan, td_row *row, char *near, char *far) {
    row->plan = plan;
    row->near = near;
    row->list_size = plan->list_size;
    row->summary = td_summary_at(plan, near, far);
    row->queue = (uint32_t *)td_piece_at(plan, TD_PIECE_QUEUE, near, far);
    if (plan->verify)
        row->draft_sums = (double *)td_piece_at(plan, TD_PIECE_DRAFT_SUMS, near, far);
    if (!plan->edits)
        return;
    row->patches.touched = (uint32_t *)td_piece_at(plan, TD_PIECE_TOUCHED, near, far);
    row->patches.starts = (uint32_t *)td_piece_at(plan, TD_PIECE_STARTS, near, far);
    row->patches.marks = (uint32_t *)td_piece_at(plan, TD_PIECE_MARKS, near, far);
    row->patches.biases = (float *)td_piece_at(plan, TD_PIECE_BIASES, near, far);
    row->patches.runs =
        plan->repeats ? (uint32_t *)td_piece_at(plan, TD_PIECE_RUNS, near, far) : NULL;
    row->repeats.breakers = (td_cell *)td_piece_at(plan, TD_PIECE_BREAKERS, near, far);
    row->repeats.ids = (uint32_t *)td_piece_at(plan, TD_PIECE_REPEAT_IDS, near, far);
    row->repeats.runs = (uint32_t *)td_piece_at(plan, TD_PIECE_REPEAT_RUNS, near, far);
    row->cells = (td_cell *)td_piece_at(plan, TD_PIECE_CELLS, near, far);
}

/* A row with a refused setting opens with no columns and its fault set. */
TD_INLINE void td_open(const td_plan *plan, uint32_t number, td_row *row) {
    uint32_t index[TD_ROW_AXES];
    td_row_index(plan, number, index);
    td_read_settings(plan, index, row);
    /* The last member, so that this overlaps the loads of the settings. */
    if (td_member() == td_members() - 1)
        td_find_arrays(plan, number, index, row);
    td_team_sync();
    if (td_leads())
        td_choose_route(plan, row);
    td_team_sync();
}

#endif
