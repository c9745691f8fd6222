/* Writing a row's results. Members call these on their own. */
#ifndef TD_CORE_ROW_PUT_H
#define TD_CORE_ROW_PUT_H

#include "core/row/span.h"
#include "core/row/team.h"

TD_INLINE void td_put_integer(const td_view *to, uint32_t i, int64_t value) {
    td_store_bits(td_item(to, i), td_type_size(to->type), (uint64_t)value);
}

TD_INLINE void td_put_float(const td_view *to, uint32_t i, float value) {
    td_store_bits(td_item(to, i), sizeof value, td_float_bits(value));
}

/* Until td_report, `logprob` holds the value of each of several draws. */
TD_INLINE void td_put_token(const td_row *row, uint32_t draw, td_rank rank) {
    td_put_integer(&row->tokens, draw,
                   rank == TD_NO_RANK ? -1 : (int64_t)td_rank_id(rank, row->flip));
    if (TD_ON(row, MANY_DRAWS) && td_has(row, TD_LOGPROBS))
        td_put_float(&row->logprob, draw, td_rank_value(rank));
}

#endif
