/* Reading a row through its edits, a span at a time. Members call these on their own. */
#ifndef TD_CORE_EDITS_READ_H
#define TD_CORE_EDITS_READ_H

#include "core/edits/logit.h"
#include "core/edits/masks.h"
#include "core/row/span.h"
#include "core/row/table.h"
#include "core/row/team.h"

TD_NOINLINE void td_apply_bitmask_by_id(const td_row *row, uint32_t g, float *span) {
    TD_ROLLED
    for (int j = 0; j < TD_SPAN && td_slot(g, j) < row->count; j++) {
        const uint32_t id = td_token(row, td_slot(g, j));
        span[j] = td_bitmask_word(row, id / 32) >> id % 32 & 1 ? span[j] : row->blank;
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

TD_NOINLINE td_bits td_exempt_among(const td_row *row, uint32_t g, td_bits bits) {
    td_bits exempt = 0;
    TD_EACH_BIT (j, bits)
        exempt |= (td_bits)(td_find_cell(row->spared, td_token(row, td_slot(g, j)))->tag != 0) << j;
    return exempt;
}

TD_INLINE void td_apply_ceiling(const td_row *row, uint32_t g, float *span) {
    td_bits above = td_reach_rank(row, g, span, row->ceiling + 1);
    if (above && row->exempt_ceiling > row->ceiling)
        above &=
            ~td_exempt_among(row, g, above & ~td_reach_rank(row, g, span, row->exempt_ceiling + 1));
    td_keep(~above, span, row->blank, span);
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
    if (td_reads_through(row, TD_F(BITMASK)) && TD_ON(row, IDS))
        td_apply_bitmask_by_id(row, g, span);
    if (td_reads_through(row, TD_F(CEILING)))
        td_apply_ceiling(row, g, span);
}

#endif
