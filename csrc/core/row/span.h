/* Spans: where they lie in a row, and reading those of an array. Members call these on their own.
 */
#ifndef TD_CORE_ROW_SPAN_H
#define TD_CORE_ROW_SPAN_H

#include "core/row/team.h"

#define TD_WHOLE_SPAN ((td_bits)(~UINT64_C(0) >> (64 - TD_SPAN)))
#define TD_EACH_VEC(j) TD_UNROLL for (int j = 0; j < TD_SPAN; j += TD_LANES)
#define TD_NO_SLOT UINT32_MAX

/* A loop over a span in float64, with the clauses that let the CPU's compiler vectorise it. */
#if TD_SPAN_IN_REGISTERS
#define TD_EACH_ITEM(j, ...) TD_UNROLL for (int j = 0; j < TD_SPAN; j++)
#else
#define TD_PRAGMA(...) _Pragma(#__VA_ARGS__)
#define TD_EACH_ITEM(j, ...) TD_PRAGMA(omp simd __VA_ARGS__) for (int j = 0; j < TD_SPAN; j++)
#endif

/* The slot that item j of this member's span of group g stands for. */
TD_INLINE uint32_t td_slot(uint32_t g, uint32_t j) {
    return g * TD_GROUP + td_member() % TD_PARTS * TD_SPAN + j;
}

/* Its column, which is row->count or more if the slot is empty. */
TD_INLINE uint32_t td_column_of(const td_row *row, uint32_t g, uint32_t j) {
    return td_slot(g, j) - row->skew;
}

/* This member's bits of group g, out of words that have one for each slot. `word` gives word `at`.
 */
#define TD_MY_BITS(bits, g, at, word)                                 \
    do {                                                              \
        (bits) = 0;                                                   \
        TD_UNROLL for (int j_ = 0; j_ < TD_SPAN; j_ += 32) {          \
            const uint32_t at = td_slot(g, j_) / 32;                  \
            (bits) |= (td_bits)((word) >> td_slot(0, j_) % 32) << j_; \
        }                                                             \
        (bits) &= TD_WHOLE_SPAN;                                      \
    } while (0)

TD_INLINE char *td_item(const td_view *view, uint32_t column) {
    return view->data + (int64_t)column * view->stride;
}

/* The columns of this team's slice. */
TD_INLINE td_stretch td_sliced_columns(const td_row *row) {
    const uint32_t start = TD_MAX(td_first_group(row) * TD_GROUP, row->skew) - row->skew;
    const uint32_t end = TD_MAX(row->slice.end * TD_GROUP, row->skew) - row->skew;
    td_stretch columns = {TD_MIN(start, row->count), TD_MIN(end, row->count)};
    return columns;
}

TD_INLINE bool td_is_sliced(const td_row *row, uint32_t g) {
    return g >= td_first_group(row) && g < row->slice.end;
}

TD_INLINE bool td_group_is_whole(const td_row *row, uint32_t g) {
    return g * TD_GROUP >= row->skew && g * TD_GROUP + TD_GROUP - row->skew <= row->count;
}

TD_NOINLINE int64_t td_listed_id(const td_row *row, uint32_t column) {
    return td_load_integer(td_item(&row->ids, column), row->ids.type);
}

TD_INLINE bool td_is_token_id(int64_t id) {
    return id >= 0 && id < TD_MAX_TOKENS;
}

/* Whether `ids` may hold this. */
TD_INLINE bool td_may_list(const td_row *row, int64_t id) {
    return id >= 0 && id < row->id_limit;
}

/* The slot of one token, or TD_NO_SLOT. Unlike the rest here, it is for the whole team. */
TD_INLINE uint32_t td_slot_of_id(const td_row *row, int64_t id) {
    if (!TD_ON(row, IDS))
        return (uint64_t)id - row->first_id - row->skew < row->count ? (uint32_t)id - row->first_id
                                                                     : TD_NO_SLOT;
    int64_t found = -1;
    TD_SHARE (column, row->count)
        found = td_listed_id(row, column) == id ? column : found;
    return (uint32_t)td_team_max(found);
}

/* The token in a slot that is not empty. */
TD_INLINE uint32_t td_token(const td_row *row, uint32_t slot) {
    return TD_ON(row, IDS) ? (uint32_t)td_listed_id(row, slot) : row->first_id + slot;
}

TD_INLINE td_rank td_rank_at(const td_row *row, uint32_t g, const float *span, int j) {
    return td_rank_of(td_pick(span, j), td_token(row, td_slot(g, j)), row->flip);
}

/* A bit for each value that reaches `floor`. */
TD_INLINE td_bits td_reach(const float *span, float floor) {
    td_bits bits = 0;
    TD_EACH_VEC (j)
        bits |= (td_bits)td_vec_reach(td_vec_load(span + j), td_vec_splat(floor)) << j;
    return bits;
}

/* Of a span without `ids`, the tokens that would reach `rank` if they had its value. */
TD_INLINE td_bits td_ties_reaching(const td_row *row, uint32_t g, td_rank rank) {
    const bool rising = row->flip == TD_HIGHEST_ID_FIRST;
    const int64_t edge =
        (int64_t)td_rank_id(rank, row->flip) + !rising - (row->first_id + td_slot(g, 0));
    const td_bits before = edge <= 0 ? 0 : TD_WHOLE_SPAN >> (TD_SPAN - TD_MIN(edge, TD_SPAN));
    return rising ? TD_WHOLE_SPAN & ~before : before;
}

/* A bit for each token that reaches `rank`. */
TD_INLINE td_bits td_reach_rank(const td_row *row, uint32_t g, const float *span, td_rank rank) {
    const td_bits bits = td_reach(span, td_rank_value(rank));
    if (rank == td_ties_floor(rank) || !bits)
        return bits;
    td_bits sure = td_reach(span, td_rank_value(rank + TD_ONE_VALUE));
    if (!TD_ON(row, IDS))
        return sure | (bits & td_ties_reaching(row, g, rank));
    TD_EACH_BIT (j, bits & ~sure)
        sure |= (td_bits)((td_token(row, td_slot(g, j)) ^ row->flip) >= (uint32_t)rank) << j;
    return sure;
}

/* Items j on of a span, with `blank` for those whose bit is not set. */
TD_INLINE td_vec td_keep_at(td_bits bits, int j, td_vec x, float blank) {
    return td_vec_keep((uint32_t)(bits >> (j & 32)), j % 32, x, td_vec_splat(blank));
}

TD_INLINE void td_keep(td_bits bits, const float *span, float blank, float *to) {
    TD_EACH_VEC (j)
        td_vec_store(to + j, td_keep_at(bits, j, td_vec_load(span + j), blank));
}

/* With `type` a constant, the loads do not wait for one another. */
TD_INLINE void td_gather_items(const td_row *row, const td_view *view, td_type type, uint32_t g,
                               float blank, float *buffer) {
    const td_view from = *view;
    const uint32_t skew = row->skew, count = row->count;
    float items[TD_SPAN];
    TD_UNROLL
    for (int j = 0; j < TD_SPAN; j++) {
        uint32_t column = td_slot(g, j) - skew;
        items[j] = column < count ? td_load_float(td_item(&from, column), type) : blank;
    }
    memcpy(buffer, items, sizeof items);
}

TD_NOINLINE void td_read_items(const td_row *row, const td_view *view, uint32_t g, float blank,
                               float *buffer) {
    if (view->type == TD_FLOAT32) {
        td_gather_items(row, view, TD_FLOAT32, g, blank, buffer);
    } else if (view->type == TD_BFLOAT16) {
        td_gather_items(row, view, TD_BFLOAT16, g, blank, buffer);
    } else {
        TD_ROLLED
        for (int j = 0; j < TD_SPAN; j++) {
            uint32_t column = td_column_of(row, g, j);
            buffer[j] =
                column < row->count ? td_load_float(td_item(view, column), view->type) : blank;
        }
    }
}

/* This member's span of group g of an array, with `blank` in empty slots. */
TD_INLINE const float *td_read_view(const td_row *row, const td_view *view, uint32_t g, float blank,
                                    float *buffer) {
    if (td_can_load_span(row, view, g))
        return td_load_span(row, view, g, buffer);
    if (!TD_SPAN_IN_REGISTERS) {
        td_read_items(row, view, g, blank, buffer);
        return buffer;
    }
    float items[TD_SPAN]; /* `buffer` never reaches a call, so it can stay in registers */
    td_read_items(row, view, g, blank, items);
    TD_EACH_VEC (j)
        td_vec_store(buffer + j, td_vec_load(items + j));
    return buffer;
}

#endif
