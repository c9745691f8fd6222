/* Writing a row's results. */
#ifndef TD_CORE_ROW_PUT_H
#define TD_CORE_ROW_PUT_H

#include "core/base/rank.h"
#include "core/plan/plan.h"
#include "core/row/open.h"
#include "core/row/row.h"

TD_INLINE void td_put_integer(const td_row *row, const td_array *array, uint32_t i, int64_t value) {
    td_store_item(array, row->index, i, value);
}

TD_INLINE void td_put_float(const td_row *row, const td_array *array, uint32_t i, float value) {
    td_store_bits(td_place(row, array, i), sizeof value, td_float_bits(value));
}

/* One member's. Until td_report, `logprob` holds the token's value. */
TD_INLINE void td_put_token(const td_plan *plan, const td_row *row, uint32_t draw, td_rank rank) {
    int64_t id = rank == TD_NO_RANK ? -1 : (int64_t)td_rank_id(rank, row->flip);
    td_put_integer(row, &plan->tokens, draw, id);
    if (plan->reports)
        td_put_float(row, &plan->logprob, draw, td_rank_value(rank));
}

#endif
