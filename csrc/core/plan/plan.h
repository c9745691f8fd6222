/* A checked call, in the form that the back ends run. */
#ifndef TD_CORE_PLAN_PLAN_H
#define TD_CORE_PLAN_PLAN_H

#include "core/base/items.h"
#include "core/base/portable.h"
#include "core/base/rank.h"
#include "core/plan/arrays.h"
#include "core/plan/extras.h"
#include "core/plan/features.h"
#include "core/plan/layout.h"
#include "core/plan/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A setting that has a value for each row. */
typedef struct td_row_setting {
    const char *data;
    int64_t row_stride[TD_ROW_AXES];
    uint16_t where; /* in td_call */
    uint8_t setting, type, domain, when, feature;
} td_row_setting;

/* What follows from a row's settings. A row's tokens stand in slots: column c is slot c + skew, so
 * that groups follow token ids. */
/* clang-format off */
#define TD_FACTS                                                                              \
    td_features features;                                                                     \
    td_features edits; /* those of them that reading a span has to apply */                   \
    td_rank ceiling;   /* the last edit, which bans the tokens that rank above it */          \
    td_rank exempt_ceiling; /* the same for exempt tokens, which XTC spares */                \
    td_rank totalled_to; /* the row's `cut_totals` are of the tokens that reach it */            \
    double inverse_temperature; /* that the filters see */                                    \
    uint32_t count, skew, groups;                                                             \
    uint32_t first_id; /* of slot 0, where there are no `ids` */                              \
    uint32_t id_limit; /* no token id reaches it */                                           \
    uint32_t flip, list_size, bitmask_words;                                                  \
    float blank;      /* what a banned token and an empty slot hold */                        \
    float mass_scale; /* log2(e) over the temperature that the filters see */                 \
    bool logits;                                                                              \
    bool weighed; /* the summary has masses */                                                \
    bool timed;   /* it has the groups' earliest arrivals in draw 0 */                        \
    bool tallied; /* the row's `tally` describes all the candidates that logprobs are of */   \
    uint8_t race_kind;
/* clang-format on */

typedef struct td_facts {
    TD_FACTS
} td_facts;

/* Adjacent integers of 32 or 64 bits. */
typedef struct td_integers {
    uintptr_t bits; /* their address, plus 1 if they have 64 */
} td_integers;

/* td_completions, in the few bytes that a kernel's parameters can spare. */
typedef struct td_texts {
    uint8_t *finished; /* NULL in a call without texts */
    uint8_t *reasons;
    td_integers steps, prompt_lengths, max_tokens, lengths, tokens, supports;
    float *logprobs, *entropies;
    int64_t pad_token;
    uint32_t width; /* of `tokens` */
    uint8_t action;
    td_sequences stop_sequences;
} td_texts;

typedef struct td_plan {
    td_features features; /* that some row may have */
    td_features fixed;    /* that each row has, whatever its own settings */
    uint32_t rows[TD_ROW_AXES], row_count;
    uint32_t vocab_offset, list_size;
    uint32_t slice_groups;   /* of a row, for each team that shares it */
    uint32_t shares;         /* into which SHARED divides a row's draws and its top list */
    uint32_t remembered;     /* the most entries of history and drafts that a row's edits read */
    uint32_t present;        /* a bit for each array that has items */
    uint32_t sequence_count; /* of banned_sequences */
    int64_t sequence_stride;
    uint8_t logits, advance, force_drawn, keep_given;
    uint8_t row_settings, step_at; /* how many of `per_row` are in use, and which is the step */
    td_fault *faults;
    int32_t *any_bad;
    td_trial trial;
    bool (*must_stop)(void);
    td_torch torch;
    td_texts texts;
    td_array memo;
    td_facts facts;        /* of a row that has no settings of its own but the noise's */
    td_settings constants; /* with the default for a setting that has a value for each row */
    td_layout layout;
    union {
        struct {
#define TD_X(name, ...) td_array name;
            TD_ARRAYS(TD_X)
#undef TD_X
        };
        td_array arrays[TD_ARRAY_COUNT];
    };
    td_row_setting per_row[TD_SETTING_COUNT]; /* last, so that a copy can stop at those in use */
} __attribute__((aligned(16))) td_plan;

TD_STATIC_ASSERT(TD_ARRAY_COUNT <= 32, "an array is a bit of td_plan.present");

/* A kernel always runs to its end. */
#ifdef __CUDACC__
#define TD_MUST_STOP(plan) false
#else
#define TD_MUST_STOP(plan) ((plan)->must_stop && (plan)->must_stop())
#endif

TD_HOST_DEVICE bool td_verifies(const td_plan *plan) {
    return plan->features & TD_F(DRAFTS);
}

/* The rows that have one step. */
TD_HOST_DEVICE uint32_t td_settled_together(const td_plan *plan) {
    return td_verifies(plan) ? plan->rows[0] : 1;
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

TD_HOST_DEVICE const char *td_setting_item(const td_row_setting *setting, const uint32_t *index) {
    return setting->data + td_row_offset(index, setting->row_stride);
}

/* NULL unless the setting has a value for each row. */
TD_HOST_DEVICE const td_row_setting *td_per_row(const td_plan *plan, int setting) {
    TD_ROLLED
    for (int i = 0; i < plan->row_settings; i++) {
        if (plan->per_row[i].setting == setting)
            return &plan->per_row[i];
    }
    return NULL;
}

/* An integer setting, for a row that is not open. */
TD_HOST_DEVICE int64_t td_setting_of(const td_plan *plan, const uint32_t *index, int setting) {
    const td_row_setting *each = td_per_row(plan, setting);
    td_value value = plan->constants.all[setting];
    if (each)
        td_read_setting(TD_ANY_INTEGER, td_setting_item(each, index), (td_type)each->type, 0,
                        &value);
    return value.integer;
}

/* Checks a call, and fills all of the plan but its layout and slices. */
td_status td_make_plan(const td_call *call, td_plan *plan);

/* Sizes the scratch of each of `crew` teams that share a row, and places its pieces in near memory
 * while they fit `near_limit` bytes. */
void td_lay_out(td_plan *plan, uint32_t crew, size_t near_limit, bool patches_first);

#ifdef __cplusplus
}
#endif
#endif
