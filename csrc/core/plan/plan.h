/* A checked call, in the form that the back ends run, and the layout of its workspace. */
#ifndef TD_CORE_PLAN_PLAN_H
#define TD_CORE_PLAN_PLAN_H

#include "core/base/items.h"
#include "core/base/portable.h"
#include "core/plan/arrays.h"
#include "core/plan/extras.h"
#include "core/plan/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TD_LIST_MOST 1536 /* tokens in a shortlist: k = 1,000 and its surplus fit */
#define TD_LIST_LEAST 512
#define TD_BINS 1024 /* of a histogram; its counts and masses borrow the shortlist's memory */

/* The pieces of one team's workspace, those that gain most from fast memory first. */
typedef enum td_piece {
    TD_PIECE_LIST,
    TD_PIECE_QUEUE,
    TD_PIECE_MAX,
    TD_PIECE_MASS,
    TD_PIECE_BOUND,
    TD_PIECE_DRAFT_SUMS,
    TD_PIECE_TOUCHED,
    TD_PIECE_STARTS,
    TD_PIECE_MARKS,
    TD_PIECE_BIASES,
    TD_PIECE_RUNS,
    TD_PIECE_BREAKERS,
    TD_PIECE_REPEAT_IDS,
    TD_PIECE_REPEAT_RUNS,
    TD_PIECE_CELLS,
    TD_PIECE_COUNT
} td_piece;

/* A team has near memory (a GPU block's shared memory) and far memory (the caller's workspace). */
typedef struct td_layout {
    size_t offset[TD_PIECE_COUNT];
    size_t near_bytes, far_bytes;
    uint32_t far; /* a bit for each piece that lies in far memory */
} td_layout;

/* A setting that has a value for each row. */
typedef struct td_row_setting {
    const char *data;
    int64_t row_stride[TD_ROW_AXES];
    td_type type;
    uint16_t domain, where;
} td_row_setting;

/* Fields that every call reads come first, to share few cache lines. */
typedef struct td_plan {
    uint32_t rows[TD_ROW_AXES], row_count;
    uint32_t vocab_offset, list_size, routes;
    uint64_t varying; /* a bit for each setting that comes from `per_row` */
    uint8_t logits, order, ties, advance, logprobs_of, force_drawn, verify, noise;
    bool edits, reports;    /* whether any array that edits is present, and any beside `tokens` */
    bool repeats, research; /* whether some row may have that kind of setting on */
    uint32_t remembered;    /* the most entries of history and drafts that a row's edits read */
    uint32_t id_limit;      /* no token id reaches it */
    uint32_t slices;        /* that the back end summarises a row in */
    td_fault *faults;
    int32_t *any_bad;
    td_settings constants;
    td_layout layout;
#define TD_X(name, ...) td_array name;
    TD_ARRAYS(TD_X)
#undef TD_X
    td_row_setting per_row[TD_SETTING_COUNT];
    td_torch torch;
    bool (*must_stop)(void);
} td_plan;

/* A kernel always runs to its end. */
#ifdef __CUDACC__
#define TD_MUST_STOP(plan) false
#else
#define TD_MUST_STOP(plan) ((plan)->must_stop && (plan)->must_stop())
#endif

/* One place in a hash table. */
typedef struct td_cell {
    uint32_t tag; /* the token id plus 1; 0 while the cell is empty */
    uint32_t word;
} td_cell;

/* Cells for a table that stays at most half full. */
TD_HOST_DEVICE uint64_t td_table_cells(uint64_t entries) {
    uint64_t cells = 64;
    while (cells < 2 * entries)
        cells *= 2;
    return cells;
}

TD_HOST_DEVICE uint32_t td_count_groups(uint32_t vocab_offset, uint32_t columns) {
    return (vocab_offset % TD_GROUP + columns + TD_GROUP - 1) / TD_GROUP;
}

TD_HOST_DEVICE int64_t td_row_offset(const uint32_t *index, const int64_t *row_stride) {
    return index[0] * row_stride[0] + index[1] * row_stride[1] + index[2] * row_stride[2];
}

TD_HOST_DEVICE void td_row_index(const td_plan *plan, uint32_t number, uint32_t *index) {
    index[0] = number;
    index[1] = index[2] = 0;
    if (number >= plan->rows[0]) {
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a plan with a row has no empty axis */
        index[0] = number % plan->rows[0];
        index[1] = number / plan->rows[0] % plan->rows[1];
        index[2] = number / plan->rows[0] / plan->rows[1];
    }
}

/* Item i of a row of an array. */
TD_HOST_DEVICE char *td_array_item(const td_array *array, const uint32_t *index, uint32_t i) {
    return (char *)array->data + td_row_offset(index, array->row_stride) + i * array->item_stride;
}

TD_HOST_DEVICE int64_t td_load_item(const td_array *array, const uint32_t *index, uint32_t i) {
    return td_load_integer(td_array_item(array, index, i), array->type);
}

TD_HOST_DEVICE void td_store_item(const td_array *array, const uint32_t *index, uint32_t i,
                                  int64_t value) {
    td_store_bits(td_array_item(array, index, i), td_type_size(array->type), (uint64_t)value);
}

TD_HOST_DEVICE const char *td_setting_item(const td_row_setting *column, const uint32_t *index) {
    return column->data + td_row_offset(index, column->row_stride);
}

/* Checks a call, and fills all of the plan but its layout. */
td_status td_make_plan(const td_call *call, td_plan *plan);

/* Places the pieces: in near memory while they fit `near_limit` bytes, but for those in `far`. */
void td_lay_out(td_plan *plan, size_t near_limit, uint32_t far);

#ifdef __cplusplus
}
#endif
#endif
