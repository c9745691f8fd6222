/* Reading a row through its edits, a span at a time. Members call these on their own. */
#ifndef TD_CORE_EDITS_READ_H
#define TD_CORE_EDITS_READ_H

#include "core/edits/logit.h"
#include "core/edits/masks.h"
#include "core/row/span.h"
#include "core/row/table.h"
#include "core/row/team.h"

/* The tokens of a span whose entry of `ids` is no token id. With `type` a constant, the loads do
 * not wait for one another. */
TD_INLINE td_bits td_wrongly_listed(const td_row *row, td_type type, uint32_t g) {
    const td_view ids = row->ids;
    const uint32_t count = row->count;
    int64_t listed[TD_SPAN];
    td_bits wrong = 0;
    TD_UNROLL
    for (int j = 0; j < TD_SPAN; j++)
        listed[j] = td_load_integer(td_item(&ids, TD_MIN(td_slot(g, j), count - 1)), type);
    TD_UNROLL
    for (int j = 0; j < TD_SPAN; j++)
        wrong |= (td_bits)(td_slot(g, j) < count && !td_may_list(row, listed[j])) << j;
    return wrong;
}

/* Such an entry spoils its row, as NaN does. */
TD_NOINLINE void td_check_ids(const td_row *row, uint32_t g, float *span) {
    const td_type type = row->ids.type;
    if (!TD_ON(row, BITMASK) && (type == TD_INT64   ? !td_wrongly_listed(row, TD_INT64, g)
                                 : type == TD_INT32 ? !td_wrongly_listed(row, TD_INT32, g)
                                                    : false))
        return;
    TD_ROLLED
    for (int j = 0; j < TD_SPAN && td_slot(g, j) < row->count; j++) {
        int64_t id = td_listed_id(row, td_slot(g, j));
        if (!td_may_list(row, id))
            span[j] = NAN;
        else if (TD_ON(row, BITMASK) && !(td_bitmask_word(row, id / 32) >> id % 32 & 1))
            span[j] = row->blank;
    }
}

TD_INLINE td_bits td_touched_bits(const td_row *row, uint32_t g) {
    td_bits bits;
    TD_MY_BITS(bits, g, at, row->scratch.touched[at]);
    return bits;
}

TD_NOINLINE void td_patch_twins(const td_row *row, uint32_t g, float *span) {
    TD_ROLLED
    for (int j = 0; j < TD_SPAN && td_slot(g, j) < row->count; j++) {
        const uint32_t slot = td_find_cell(row->twins, td_token(row, td_slot(g, j)))->word;
        if (slot && td_is_touched(&row->scratch, slot - 1))
            span[j] = td_apply_patch(row, td_patch_at(&row->scratch, slot - 1), span[j]);
    }
}

/* Any span of any row, after the edits in the contract's order. */
TD_NOINLINE void td_read_edited(const td_row *row, uint32_t g, float *span) {
    const float *raw = td_read_view(row, &row->input, g, row->blank, span);
    if (raw != span)
        memcpy(span, raw, TD_SPAN * sizeof *span);
    if (td_reads_through(row, TD_F(DENSE_BIAS))) {
        float buffer[TD_SPAN];
        const float *bias = td_read_view(row, &row->bias, g, 0, buffer);
        TD_EACH_VEC (j)
            td_vec_store(span + j, td_vec_load(span + j) + td_vec_load(bias + j));
    }
    if (td_reads_through(row, TD_PATCHES) && td_has_twins(row)) {
        td_patch_twins(row, g, span);
    } else if (td_reads_through(row, TD_PATCHES)) {
        const td_bits touched = td_touched_bits(row, g);
        uint32_t patch = touched ? td_patch_at(&row->scratch, td_slot(g, 0)) : 0;
        TD_EACH_BIT (j, touched)
            span[j] = td_apply_patch(row, patch++, span[j]);
    }
    if (td_reads_through(row, TD_MASKS))
        td_keep(td_allowed(row, g), span, row->blank, span);
    if (td_reads_through(row, TD_F(IDS)))
        td_check_ids(row, g, span);
    if (td_reads_through(row, TD_F(CEILING))) {
        TD_EACH_BIT (j, td_reach(span, td_rank_value(row->ceiling))) {
            if (td_rank_of(span[j], td_token(row, td_slot(g, j)), row->flip) > row->ceiling)
                span[j] = row->blank;
        }
    }
}

#endif
