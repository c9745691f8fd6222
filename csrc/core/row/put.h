/* Writing a row's results. Members call these on their own. */
#ifndef TD_CORE_ROW_PUT_H
#define TD_CORE_ROW_PUT_H

#include "core/row/span.h"
#include "core/row/team.h"

/* Of n results, those that this crew writes. */
TD_INLINE td_stretch td_my_share(const td_row *row, uint32_t n) {
    const uint32_t each = TD_ON(row, SHARED) ? (n + row->plan->shares - 1) / row->plan->shares : n;
    const uint32_t start = TD_ON(row, SHARED) ? TD_MIN(row->share * each, n) : 0;
    const td_stretch share = {start, TD_MIN(start + each, n)};
    return share;
}

/* Every share makes a lone draw, since a top list may need it. */
TD_INLINE td_stretch td_my_draws(const td_row *row) {
    const td_stretch one = {0, 1};
    return TD_ON(row, MANY_DRAWS) ? td_my_share(row, (uint32_t)row->plan->tokens.length) : one;
}

/* The team that writes results shares out the places of a stretch. */
#define TD_SHARE_RESULTS(i, stretch)                                    \
    TD_ROLLED_IN_TEAMS for (uint32_t i = (stretch).start + td_member(); \
                            i < (td_team() ? 0 : (stretch).end); i += td_members())

TD_INLINE void td_put_integer(const td_view *to, uint32_t i, int64_t value) {
    td_store_bits(td_item(to, i), td_type_size(to->type), (uint64_t)value);
}

TD_INLINE void td_put_float(const td_view *to, uint32_t i, float value) {
    td_store_bits(td_item(to, i), sizeof value, td_float_bits(value));
}

/* Four items, which a back end can store at once. */
typedef struct td_quartet {
    float items[4];
} __attribute__((aligned(16), may_alias)) td_quartet;

TD_INLINE bool td_holds_quartets(const td_view *to, uint32_t column) {
    return to->stride == td_type_size(to->type) &&
           (uintptr_t)td_item(to, column) % sizeof(td_quartet) == 0;
}

/* Until td_report, `logprob` holds the value of each of several draws. */
TD_INLINE void td_put_token(const td_row *row, uint32_t draw, td_rank rank) {
    td_put_integer(&row->tokens, draw,
                   rank == TD_NO_RANK ? -1 : (int64_t)td_rank_id(rank, row->flip));
    if (TD_ON(row, MANY_DRAWS) && td_has(row, TD_LOGPROBS))
        td_put_float(&row->logprob, draw, td_rank_value(rank));
}

#endif
