/* From the caller's td_call to a plan: defaults, checks and the workspace's layout. */
#include "core/plan/plan.h"

#define TD_ALIGNMENT 64

static const td_call defaults = {
#define TD_X(name, kind, domain, initial, ...) .name = {.value = (initial)},
    TD_SETTINGS(TD_X)
#undef TD_X
        .size = sizeof(td_call),
    .rows = {1, 1, 1},
    .workers = 1,
};

static const td_extras no_extras;

void td_fill_defaults(td_call *call, size_t size) {
    memset(call, 0, size);
    memcpy(call, &defaults, TD_MIN(size, sizeof defaults));
    call->size = size;
}

const char *td_status_text(td_status status) {
    switch (status) {
    case TD_OK: return "no error";
    case TD_BAD_ROW: return "a row is bad and got token -1; `faults` tells why";
    case TD_BAD_VERSION: return "the call did not start from td_defaults() of a known version";
    case TD_BAD_SHAPE: return "a number of rows or an array's length does not fit the call";
    case TD_BAD_TYPE: return "an array has no data, or a type or layout that it cannot have";
    case TD_BAD_SETTING: return "a setting has a value that is refused";
    case TD_BAD_COMBINATION: return "the call lacks a part, or has two that exclude each other";
    case TD_SMALL_WORKSPACE: return "the workspace is smaller than the call needs";
    case TD_NO_ISA: return "this processor or build lacks the instruction set asked for";
    case TD_CUDA_FAILED: return "a CUDA call failed; cudaGetLastError has the reason";
    }
    return "unknown status";
}

/* ---- Arrays ---- */

static bool present(const td_array *array) {
    return array->type != TD_NONE;
}

static bool has_type(const td_array *array, uint32_t types) {
    return (uint32_t)array->type <= TD_INDEX && (types & TD_ONLY(array->type));
}

/* Checks an array that may be absent, and takes it into the plan. The first failure stays. */
static void take(td_status *status, td_array *to, const td_array *from, uint32_t types,
                 int64_t shortest, int64_t longest) {
    if (!present(from)) {
        to->type = TD_NONE;
        to->length = 0;
        return;
    }
    *to = *from;
    if (*status != TD_OK)
        return;
    if (from->length < shortest || from->length > longest)
        *status = TD_BAD_SHAPE;
    else if (!has_type(from, types) || (!from->data && from->length > 0))
        *status = TD_BAD_TYPE;
}

static bool holds_aligned_words(const td_array *array) {
    uint64_t bits = (uintptr_t)array->data;
    for (int axis = 0; axis < TD_ROW_AXES; axis++)
        bits |= (uint64_t)array->row_stride[axis];
    return array->length == 0 || (bits % 8 == 0 && (array->item_stride == 8 || array->length == 1));
}

/* A stride of 0, which is what one that was forgotten has, would make results overwrite others.
 * The positions of a sequence share what is written `for_sequence`. */
static bool has_room(const td_plan *plan, const td_array *result, bool for_sequence) {
    bool roomy = result->length <= 1 || result->item_stride != 0;
    for (int axis = for_sequence; axis < TD_ROW_AXES; axis++)
        roomy &= result->length == 0 || plan->rows[axis] == 1 || result->row_stride[axis] != 0;
    return roomy;
}

static bool steps_have_room(const td_call *call, const td_plan *plan, bool for_sequence) {
    td_array steps = call->step.rows;
    steps.length = 1;
    return has_room(plan, &steps, for_sequence);
}

static td_status take_arrays(const td_call *call, const td_extras *extras, td_plan *plan) {
    td_status status = TD_OK;
#define TD_X(name, owner, types, lengths, ...) \
    take(&status, &plan->name, &owner->name, types, lengths);
    TD_ARRAYS(TD_X)
#undef TD_X
    if (status != TD_OK)
        return status;
    bool fit = holds_aligned_words(&plan->top_ids);
#define TD_X(name, owner, types, lengths, group, ...)                       \
    fit = fit && (TD_IN_##group != TD_IN_RESULT || !present(&plan->name) || \
                  has_room(plan, &plan->name, &plan->name == &plan->emitted));
    TD_ARRAYS(TD_X)
#undef TD_X
    return fit ? TD_OK : TD_BAD_TYPE;
}

/* ---- Settings ---- */

static td_status take_row_setting(td_plan *plan, int setting, const td_array *rows,
                                  td_domain domain, size_t where) {
    bool index = rows->type == TD_INDEX && setting == TD_SETTING_lane;
    if (!index && (!rows->data || !has_type(rows, domain == TD_BITS ? TD_INTEGERS : TD_NUMBERS)))
        return TD_BAD_TYPE;
    td_row_setting *column = &plan->per_row[setting];
    *column = (td_row_setting){rows->data, {0}, rows->type, (uint16_t)domain, (uint16_t)where};
    memcpy(column->row_stride, rows->row_stride, sizeof column->row_stride);
    plan->varying |= UINT64_C(1) << setting;
    return TD_OK;
}

/* The lanes that the contract gives a call that names none. */
static td_array default_lanes(const td_call *call) {
    td_array lanes = {.type = TD_INDEX};
    int64_t stride = 1;
    for (int axis = 0; axis < TD_ROW_AXES; axis++) {
        if (present(&call->seed.rows) && call->seed.rows.row_stride[axis] != 0)
            continue;
        lanes.row_stride[axis] = stride;
        stride *= call->rows[axis];
    }
    return lanes;
}

static td_status take_settings(const td_call *call, td_plan *plan) {
    const int64_t columns = call->input.length;
    td_settings *constants = &plan->constants;
    td_status status = TD_OK;
    plan->varying = 0;
#define TD_X(name, kind, ...) constants->name = (td_value_##kind)call->name.value;
    TD_SETTINGS(TD_X)
#undef TD_X
    if (constants->count == TD_ALL)
        constants->count = columns;
    if (constants->lane == TD_DEFAULT_LANE) {
        td_array lanes = default_lanes(call);
        constants->lane = 0;
        take_row_setting(plan, TD_SETTING_lane, &lanes, TD_WORD, offsetof(td_call, lane));
    }
#define TD_X(name, kind, domain, ...)                                                            \
    if (status == TD_OK && present(&call->name.rows))                                            \
        status = take_row_setting(plan, TD_SETTING_##name, &call->name.rows, domain,             \
                                  offsetof(td_call, name));                                      \
    else if (status == TD_OK && !td_accepts(domain, constants->all[TD_SETTING_##name], columns)) \
        status = TD_BAD_SETTING;
    TD_SETTINGS(TD_X)
#undef TD_X
    return status;
}

static bool is_on(const td_real *setting, double off) {
    return present(&setting->rows) || setting->value != off;
}

static bool options_are_known(const td_call *call) {
    return (uint32_t)call->order <= TD_TEMPERATURE_LAST &&
           (uint32_t)call->ties <= TD_TIES_TRANSFORMERS &&
           (uint32_t)call->logprobs_of <= TD_OF_RAW &&
           (uint32_t)call->advance <= TD_ADVANCE_ALL_OR_NONE && call->vocab_offset >= 0 &&
           call->vocab_offset <= TD_MAX_TOKENS - call->input.length;
}

static bool parts_agree(const td_call *call, const td_plan *plan) {
    const td_type step = call->step.rows.type;
    bool edits = present(&call->bias) || present(&call->mask) || present(&call->bitmask) ||
                 present(&call->history) || present(&call->bias_ids);
    bool details = present(&call->top_ids) || present(&call->support) || present(&call->entropy);
    if (!call->logits && (edits || is_on(&call->temperature, 1)))
        return false;
    return present(&call->input) && present(&call->tokens) != present(&call->filtered) &&
           (present(&call->tokens) || !present(&call->logprob)) &&
           (present(&call->logprob) || !details) &&
           present(&call->top_ids) == present(&call->top_logprobs) &&
           present(&call->bias_ids) == present(&call->bias_values) &&
           (!present(&call->ids) || call->vocab_offset == 0) &&
           (!call->force_drawn || plan->tokens.length == 1) &&
           (!call->advance || step == TD_INT32 || step == TD_INT64);
}

static bool take_rows(const td_call *call, td_plan *plan) {
    int64_t count = 1;
    for (int axis = 0; axis < TD_ROW_AXES; axis++) {
        if (call->rows[axis] < 0 || call->rows[axis] >= TD_MAX_TOKENS)
            return false;
        plan->rows[axis] = (uint32_t)call->rows[axis];
        count = TD_MIN(count * call->rows[axis], TD_MAX_TOKENS);
    }
    plan->row_count = (uint32_t)count;
    return count < TD_MAX_TOKENS;
}

static td_status plan_whole_call(const td_call *call, td_plan *plan) {
    const td_extras *extras = call->extras ? call->extras : &no_extras;
    if (!take_rows(call, plan))
        return TD_BAD_SHAPE;
    if (plan->row_count == 0)
        return TD_OK;
    td_status status = take_arrays(call, extras, plan);
    if (status == TD_OK)
        status = take_settings(call, plan);
    if (status != TD_OK)
        return status;
    if (!parts_agree(call, plan))
        return TD_BAD_COMBINATION;
    if (call->advance && !steps_have_room(call, plan, extras->verify))
        return TD_BAD_TYPE;
    if (!options_are_known(call))
        return TD_BAD_SETTING;

    const td_settings *constants = &plan->constants;
    const bool penalises = plan->varying & TD_PENALTY_BITS || td_penalties_are_on(constants);
    plan->repeats = plan->varying & TD_REPEAT_BITS || td_repeats_are_on(constants);
    plan->research = plan->varying & TD_RESEARCH || td_research_is_on(constants);
    plan->remembered = call->logits && (penalises || plan->repeats)
                           ? (uint32_t)(plan->history.length + plan->drafts.length)
                           : 0;
    plan->vocab_offset = (uint32_t)call->vocab_offset;
    plan->list_size = (uint32_t)TD_MIN(TD_MAX(call->input.length, TD_LIST_LEAST), TD_LIST_MOST);
    plan->routes = extras->routes;
    plan->verify = (uint8_t)extras->verify;
    plan->noise = (uint8_t)extras->torch.source;
    plan->torch = extras->torch;
    plan->must_stop = extras->must_stop;
    plan->id_limit = extras->torch.vocab_size ? extras->torch.vocab_size : TD_MAX_TOKENS;
    plan->slices = 1;
    plan->logits = call->logits != 0;
    plan->order = (uint8_t)call->order;
    plan->ties = (uint8_t)call->ties;
    plan->advance = (uint8_t)call->advance;
    plan->logprobs_of = (uint8_t)call->logprobs_of;
    plan->force_drawn = call->force_drawn != 0;
    plan->edits = present(&plan->ids) || present(&plan->bias) || present(&plan->mask) ||
                  present(&plan->bitmask) || plan->remembered || plan->bias_ids.length;
    plan->reports = present(&plan->logprob) || present(&plan->filtered);
    plan->faults = call->faults;
    plan->any_bad = call->any_bad;
    return TD_OK;
}

/* Where td_call ends in each released header. */
static bool is_released_size(size_t size) {
#define TD_END_OF(field) (offsetof(td_call, field) + sizeof defaults.field)
    return size == offsetof(td_call, top_n_sigma) || size == TD_END_OF(dry_breakers);
}

td_status td_make_plan(const td_call *call, td_plan *plan) {
    if (call->size == sizeof *call)
        return plan_whole_call(call, plan);
    if (!is_released_size(call->size))
        return TD_BAD_VERSION;
    td_call whole = defaults; /* for the fields that the caller's header lacks */
    memcpy(&whole, call, call->size);
    return plan_whole_call(&whole, plan);
}

/* ---- Workspace ---- */

static size_t round_up(size_t n, size_t unit) {
    return (n + unit - 1) / unit * unit;
}

void td_lay_out(td_plan *plan, size_t near_limit, uint32_t far) {
    /* The summary is read in whole spans, so it is padded to whole groups of its own. */
    size_t groups =
        round_up(td_count_groups(plan->vocab_offset, (uint32_t)plan->input.length), TD_GROUP);
    const size_t columns = (size_t)plan->input.length;
    const size_t patches = TD_MIN((size_t)(plan->remembered + plan->bias_ids.length), columns);
    /* It is also borrowed for buckets, and for a bit for each entry of the history. */
    const size_t queue = TD_MAX(TD_MAX(groups, TD_BINS), round_up(plan->remembered, 64) / 32);
    const size_t sizes[TD_PIECE_COUNT] = {
        [TD_PIECE_LIST] = plan->list_size * (sizeof(int64_t) + sizeof(double)),
        [TD_PIECE_QUEUE] = queue * sizeof(uint32_t),
        [TD_PIECE_MAX] = groups * sizeof(float),
        [TD_PIECE_MASS] = groups * sizeof(float),
        [TD_PIECE_BOUND] = groups * sizeof(float),
        [TD_PIECE_DRAFT_SUMS] = plan->verify == TD_BY_CHANCE ? plan->slices * sizeof(double) : 0,
        [TD_PIECE_TOUCHED] = patches ? groups * sizeof(uint64_t) : 0,
        [TD_PIECE_STARTS] = patches ? groups * sizeof(uint32_t) : 0,
        [TD_PIECE_MARKS] = patches * sizeof(uint32_t),
        [TD_PIECE_BIASES] = plan->bias_ids.length ? patches * sizeof(float) : 0,
        [TD_PIECE_RUNS] = plan->repeats ? patches * sizeof(uint32_t) : 0,
        [TD_PIECE_BREAKERS] =
            plan->repeats ? td_table_cells(plan->dry_breakers.length) * sizeof(td_cell) : 0,
        [TD_PIECE_REPEAT_IDS] = plan->repeats ? plan->remembered * sizeof(uint32_t) : 0,
        [TD_PIECE_REPEAT_RUNS] = plan->repeats ? (plan->remembered + 1) * sizeof(uint32_t) : 0,
        [TD_PIECE_CELLS] =
            patches && present(&plan->ids) ? td_table_cells(columns) * sizeof(td_cell) : 0,
    };
    td_layout *layout = &plan->layout;
    layout->near_bytes = layout->far_bytes = 0;
    for (int piece = 0; piece < TD_PIECE_COUNT; piece++) {
        size_t size = round_up(sizes[piece], TD_ALIGNMENT);
        if (size > near_limit - layout->near_bytes)
            far |= 1u << piece;
        size_t *end = far >> piece & 1 ? &layout->far_bytes : &layout->near_bytes;
        layout->offset[piece] = *end;
        *end += size;
    }
    layout->far = far;
}
