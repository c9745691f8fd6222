/* The steps that open a row: its scratch, its arrays, its settings and what follows from them.
 * Each is one member's own, and a back end shares them out as suits it. */
#ifndef TD_CORE_ROW_OPEN_H
#define TD_CORE_ROW_OPEN_H

#include "core/plan/rules.h"
#include "core/plan/sequences.h"
#include "core/plan/settle.h"
#include "core/plan/texts.h"
#include "core/row/team.h"
#include "core/row/torch_noise.h"

/* Pieces are indexed by the row's groups, though they hold only those of this team's slice. */
TD_INLINE void td_attach_piece(const td_plan *plan, td_row *row, uint32_t piece, char *near,
                               char *far) {
    const td_layout *layout = &plan->layout;
    const size_t before = (size_t)td_team() * plan->slice_groups * layout->per_group[piece];
    row->pieces[piece] = (layout->far >> piece & 1 ? far : near) + layout->offset[piece] - before;
}

TD_INLINE void td_find_array(const td_plan *plan, const uint32_t *index, td_row *row, uint32_t i) {
    const td_array *array = &plan->arrays[i];
    td_view view = {NULL, 0, array->type, false};
    if (array->length > 0) {
        view.data = td_array_item(array, index, 0);
        view.stride = array->item_stride;
        view.packed = view.stride == td_type_size(view.type) && td_packs(view.data, view.type);
    }
    row->views[i] = view;
}

/* The row's value of setting i of those that have one for each row. False if it is refused. */
TD_INLINE bool td_read_row_setting(const td_plan *plan, const uint32_t *index, uint32_t i,
                                   td_value *value) {
    const td_row_setting *each = &plan->per_row[i];
    if (each->type != TD_INDEX)
        return td_read_setting((td_domain)each->domain, td_setting_item(each, index),
                               (td_type)each->type, plan->input.length, value);
    value->integer = plan->constants.lane + td_row_offset(index, each->row_stride);
    return td_accepts(TD_WORD, *value, 0);
}

/* Takes that value into the row, whose settings start as the plan's constants. Returns the feature
 * that it switches on. */
TD_INLINE td_features td_take_row_setting(const td_plan *plan, const uint32_t *index, td_row *row,
                                          uint32_t i) {
    const td_row_setting *each = &plan->per_row[i];
    td_value value = {0};
    if (!td_read_row_setting(plan, index, i, &value))
        return TD_F(REFUSED);
    row->settings.all[each->setting] = value;
    const bool on = td_is_on((td_switch)each->when, (td_domain)each->domain, value,
                             plan->constants.all[each->setting]);
    return on ? TD_FEATURE_BIT(each->feature) & plan->features : 0;
}

TD_INLINE bool td_step_is_last(const td_plan *plan, int64_t step) {
    const bool narrow = plan->advance && plan->per_row[plan->step_at].type == TD_INT32;
    return step + (plan->advance != 0) > (narrow ? INT32_MAX : (int64_t)UINT32_MAX);
}

TD_INLINE bool td_scores_only_padding(const td_plan *plan, const uint32_t *index) {
    td_tail scored = td_tail_of(&plan->scored, index, 0, (uint32_t)plan->scored.length);
    return td_take_last(&scored) == TD_PADDING;
}

/* The last step, for a row whose facts start as the plan's. `own` is what its settings switched on.
 */
TD_INLINE void td_open(const td_plan *plan, uint32_t number, const uint32_t *index, td_features own,
                       td_row *row) {
    td_settings *settings = &row->settings;
    const td_features fixed = plan->fixed & TD_SERVED;
    td_features features = td_in_effect(fixed | own) & TD_SERVED;
    if (features & TD_F(DRAFTS))
        settings->step += index[0];
    if (features & TD_F(PROPOSED)) {
        settings->step += row->proposed = td_count_proposed(plan, number);
        features |= row->proposed == TD_PROPOSED_ENOUGH ? TD_F(SKIP) : 0;
    }
    if (features & TD_F(DRAFT_PROBS) && (row->draft = td_draft_at(plan, index)) < 0)
        features &= ~TD_F(DRAFT_PROBS);
    if (features & TD_F(SCORE) && td_scores_only_padding(plan, index))
        features |= TD_F(SKIP);
    if (settings->step >= INT32_MAX && td_step_is_last(plan, settings->step))
        features |= TD_F(REFUSED);
    if (features & TD_F(TORCH_NOISE) && plan->torch.source == TD_TORCH_CUDA)
        row->torch = td_open_torch_row(&plan->torch, settings);
    if (features != fixed || features & TD_F(ROW_SETTINGS))
        td_derive(plan, features, settings, &row->facts);
    if (TD_GUESSES_NUCLEUS && plan->logits)
        row->weighed = false;

    const uint32_t start = td_team() * plan->slice_groups;
    row->slice.start = start;
    row->slice.end = TD_MAX(start, TD_MIN(start + plan->slice_groups, row->groups));
    row->plan = plan;
    row->number = number;
    memcpy(row->index, index, sizeof row->index);
}

#endif
