/* The host's functions, as an engine calls them. */
#include <pthread.h>

#include "cases.h"
#include "float_modes.h"

enum { ROWS = 40, VOCAB = 3001, WORKERS = 4, UNTOUCHED = -7 };

static float logits[ROWS][VOCAB];
static int32_t tokens[ROWS], expected[ROWS], history[ROWS][16];

static void clear_tokens(void) {
    for (int row = 0; row < ROWS; row++)
        tokens[row] = UNTOUCHED;
}

static int untouched(void) {
    int count = 0;
    for (int row = 0; row < ROWS; row++)
        count += tokens[row] == UNTOUCHED;
    return count == ROWS;
}

/* With a shortlist and a penalty, so that much of the workspace is used. */
static td_call good_call(void) {
    fill(logits[0], ROWS * VOCAB);
    for (int i = 0; i < ROWS * 16; i++)
        history[i / 16][i % 16] = i * 37 % VOCAB;
    clear_tokens();
    td_call call = td_defaults();
    call.rows[0] = ROWS;
    call.logits = 1;
    call.input = packed(logits, TD_FLOAT32, VOCAB, 4);
    call.tokens = packed(tokens, TD_INT32, 1, 4);
    call.history = packed(history, TD_INT32, 16, 4);
    call.repetition_penalty.value = 0.9;
    call.top_k.value = 700;
    call.top_p.value = 0.9;
    return call;
}

static size_t workspace_of(const td_call *call) {
    size_t bytes = 0;
    CHECK(td_host_workspace(call, &bytes) == TD_OK);
    return bytes;
}

static td_status run(const td_call *call) {
    size_t bytes = workspace_of(call);
    void *workspace = malloc(bytes);
    td_status status = td_host_run(call, workspace, bytes);
    free(workspace);
    return status;
}

static void expect_tokens_of(const td_call *call) {
    CHECK(run(call) == TD_OK);
    for (int row = 0; row < ROWS; row++)
        CHECK(tokens[row] >= 0 && tokens[row] < VOCAB);
    memcpy(expected, tokens, sizeof tokens);
    clear_tokens();
}

static int as_expected(void) {
    int equal = !memcmp(tokens, expected, sizeof tokens);
    clear_tokens();
    return equal;
}

/* ---- Statuses ---- */

/* After `change` to a good call, both functions give `status`, and no token is written. */
#define REFUSED(status, change)                                           \
    do {                                                                  \
        static char workspace[1 << 20];                                   \
        td_call call = good_call();                                       \
        size_t bytes = 1;                                                 \
        change;                                                           \
        CHECK(td_host_workspace(&call, &bytes) == status && bytes == 0);  \
        CHECK(td_host_run(&call, workspace, sizeof workspace) == status); \
        CHECK(untouched());                                               \
    } while (0)

CASE(each_status_has_a_text_of_its_own) {
    const char *unknown = td_status_text((td_status)-1);
    CHECK(unknown && !strcmp(unknown, td_status_text((td_status)1000)));
    for (int status = TD_OK; status <= TD_CUDA_FAILED; status++) {
        const char *text = td_status_text((td_status)status);
        CHECK(text && *text && strcmp(text, unknown));
        for (int earlier = TD_OK; earlier < status; earlier++)
            CHECK(strcmp(text, td_status_text((td_status)earlier)));
    }
}

CASE(bad_version) {
    REFUSED(TD_BAD_VERSION, memset(&call, 0, sizeof call));
    REFUSED(TD_BAD_VERSION, call.size = offsetof(td_call, tokens));
    REFUSED(TD_BAD_VERSION, call.size = SIZE_MAX);
}

CASE(bad_shape) {
    REFUSED(TD_BAD_SHAPE, call.rows[0] = -1);
    REFUSED(TD_BAD_SHAPE, call.rows[1] = call.rows[2] = 1 << 20);
    REFUSED(TD_BAD_SHAPE, call.input.length = 0);
    REFUSED(TD_BAD_SHAPE, call.input.length = TD_MAX_TOKENS + 1);
    REFUSED(TD_BAD_SHAPE, call.tokens.length = 0);
    REFUSED(TD_BAD_SHAPE, call.history.length = TD_MAX_ITEMS + 1);
    REFUSED(TD_BAD_SHAPE, call.bias = packed(logits, TD_FLOAT32, VOCAB - 1, 4));
}

CASE(bad_type) {
    REFUSED(TD_BAD_TYPE, call.input.type = TD_INT32);
    REFUSED(TD_BAD_TYPE, call.input.type = (td_type)99);
    REFUSED(TD_BAD_TYPE, call.tokens.type = TD_INT16);
    REFUSED(TD_BAD_TYPE, call.history.type = TD_FLOAT32);
    REFUSED(TD_BAD_TYPE, call.seed.rows = packed(logits, TD_FLOAT32, 1, 4));
    REFUSED(TD_BAD_TYPE, call.top_k.rows.type = TD_INDEX);
}

CASE(a_forgotten_stride_of_what_is_written_is_a_bad_type) {
    REFUSED(TD_BAD_TYPE, call.tokens.row_stride[0] = 0);
    REFUSED(TD_BAD_TYPE, call.tokens.length = 2; call.tokens.item_stride = 0);
    REFUSED(TD_BAD_TYPE, call.step.rows = packed(expected, TD_INT32, 1, 4);
            call.step.rows.row_stride[0] = 0; call.advance = TD_ADVANCE_GOOD_ROWS);
}

CASE(null_data_is_a_bad_type) {
    REFUSED(TD_BAD_TYPE, call.input.data = NULL);
    REFUSED(TD_BAD_TYPE, call.tokens.data = NULL);
    REFUSED(TD_BAD_TYPE, call.history.data = NULL);
    REFUSED(TD_BAD_TYPE, call.top_p.rows = packed(NULL, TD_FLOAT32, 1, 4));
}

CASE(bad_setting) {
    REFUSED(TD_BAD_SETTING, call.top_p.value = NAN);
    REFUSED(TD_BAD_SETTING, call.temperature.value = INFINITY);
    REFUSED(TD_BAD_SETTING, call.repetition_penalty.value = 0);
    REFUSED(TD_BAD_SETTING, call.min_keep.value = 0);
    REFUSED(TD_BAD_SETTING, call.step.value = INT64_C(1) << 32);
    REFUSED(TD_BAD_SETTING, call.count.value = VOCAB + 1);
    REFUSED(TD_BAD_SETTING, call.order = (td_order)99);
    REFUSED(TD_BAD_SETTING, call.vocab_offset = -1);
}

CASE(bad_combination) {
    REFUSED(TD_BAD_COMBINATION, call.input.type = TD_NONE);
    REFUSED(TD_BAD_COMBINATION, call.tokens.type = TD_NONE);
    REFUSED(TD_BAD_COMBINATION, call.filtered = call.input);
    REFUSED(TD_BAD_COMBINATION, call.logits = 0);
    REFUSED(TD_BAD_COMBINATION, call.entropy = packed(expected, TD_FLOAT32, 1, 4));
    REFUSED(TD_BAD_COMBINATION, call.advance = TD_ADVANCE_GOOD_ROWS);
}

CASE(an_instruction_set_gives_the_same_tokens_or_is_refused) {
    td_call best = good_call();
    expect_tokens_of(&best);
    CHECK(td_isa_name(TD_ISA_BEST) && !strcmp(td_isa_name(TD_ISA_SCALAR), "scalar"));
    CHECK(!td_isa_name(TD_ISA_AVX2) || !td_isa_name(TD_ISA_NEON));
    for (int isa = TD_ISA_SCALAR; isa <= TD_ISA_NEON + 1; isa++) {
        best.isa = (td_isa)isa;
        if (td_isa_name(best.isa))
            CHECK(run(&best) == TD_OK && as_expected());
        else
            REFUSED(TD_NO_ISA, call.isa = best.isa);
    }
}

/* ---- Empty things ---- */

CASE(no_rows_need_no_memory) {
    td_call call = good_call();
    call.rows[0] = 0;
    call.input.data = call.tokens.data = NULL;
    CHECK(workspace_of(&call) == 0 && td_host_run(&call, NULL, 0) == TD_OK);
}

CASE(an_empty_history_needs_no_data) {
    td_call call = good_call();
    call.repetition_penalty.value = 1;
    expect_tokens_of(&call);
    call.repetition_penalty.value = 0.5;
    call.history = packed(NULL, TD_INT32, 0, 4);
    CHECK(run(&call) == TD_OK && as_expected());
}

/* ---- The workspace ---- */

CASE(small_workspace) {
    td_call call = good_call();
    size_t bytes = workspace_of(&call);
    void *workspace = malloc(bytes);
    CHECK(td_host_run(&call, workspace, bytes - 1) == TD_SMALL_WORKSPACE);
    CHECK(td_host_run(&call, NULL, bytes) == TD_SMALL_WORKSPACE);
    CHECK(untouched());
    CHECK(td_host_run(&call, workspace, bytes) == TD_OK);
    free(workspace);
}

CASE(the_workspace_may_start_anywhere_and_hold_anything) {
    enum { MARGIN = 4096 };
    td_call call = good_call();
    expect_tokens_of(&call);
    const size_t bytes = workspace_of(&call), total = bytes + 2 * MARGIN;
    unsigned char *memory = malloc(total);
    for (size_t start = MARGIN - 64; start < MARGIN; start++) {
        const unsigned char dirt = (unsigned char)(start * 4 + 3);
        memset(memory, dirt, total);
        CHECK(td_host_run(&call, memory + start, bytes) == TD_OK && as_expected());
        for (size_t i = 0; i < total; i++)
            CHECK(memory[i] == dirt || (i >= start && i < start + bytes));
    }
    free(memory);
}

CASE(one_workspace_serves_other_filters_and_shorter_rows) {
    td_call call = good_call();
    const size_t bytes = workspace_of(&call);
    call.rows[0] = 100000;
    call.top_k.value = call.temperature.value = 0;
    CHECK(workspace_of(&call) == bytes);
    call.history.length = 3;
    call.input.length = 100;
    CHECK(workspace_of(&call) <= bytes);
}

CASE(arrays_need_no_alignment) {
    static char input[sizeof logits + 1], output[sizeof tokens + 1];
    td_call call = good_call();
    expect_tokens_of(&call);
    call.input.data = memcpy(input + 1, logits, sizeof logits);
    call.tokens.data = output + 1;
    CHECK(run(&call) == TD_OK && !memcmp(output + 1, expected, sizeof expected));
}

/* ---- Bad rows ---- */

CASE(bad_rows_tell_why_and_spare_the_others) {
    static int32_t ids[ROWS][VOCAB];
    float top_p[ROWS];
    int32_t steps[ROWS] = {0}, any_bad = 0;
    td_fault faults[ROWS];
    td_call call = good_call();
    expect_tokens_of(&call);
    for (int row = 0; row < ROWS; row++) {
        top_p[row] = 0.9f;
        for (int column = 0; column < VOCAB; column++)
            ids[row][column] = column;
    }
    call.ids = packed(ids, TD_INT32, VOCAB, 4);
    call.top_p.rows = packed(top_p, TD_FLOAT32, 1, 4);
    call.step.rows = packed(steps, TD_INT32, 1, 4);
    call.faults = faults;
    call.any_bad = &any_bad;
    CHECK(run(&call) == TD_OK && as_expected() && any_bad == 0);

    logits[0][2999] = NAN;
    for (int column = 0; column < VOCAB; column++)
        logits[1][column] = -INFINITY;
    ids[2][5] = -3;
    top_p[3] = NAN;
    steps[4] = INT32_MAX;
    call.advance = TD_ADVANCE_GOOD_ROWS;
    memset(faults, 0xff, sizeof faults);
    CHECK(run(&call) == TD_BAD_ROW && any_bad == 1);
    CHECK(faults[0].cause == TD_CAUSE_VALUE && faults[0].where == 2999 && isnan(faults[0].value));
    CHECK(faults[1].cause == TD_CAUSE_EMPTY);
    CHECK(faults[2].cause == TD_CAUSE_ID && faults[2].where == 5 && faults[2].value == -3);
    CHECK(faults[3].cause == TD_CAUSE_SETTING && faults[3].where == offsetof(td_call, top_p));
    CHECK(faults[4].cause == TD_CAUSE_LAST_STEP && faults[4].value == INT32_MAX);
    for (int row = 0; row < 5; row++)
        CHECK(tokens[row] == -1 && steps[row] == (row == 4 ? INT32_MAX : 0));
    for (int row = 5; row < ROWS; row++)
        CHECK(tokens[row] == expected[row] && steps[row] == 1 && !faults[row].cause);
}

CASE(one_bad_row_can_hold_every_step_back) {
    int64_t steps[ROWS] = {0};
    td_call call = good_call();
    call.step.rows = packed(steps, TD_INT64, 1, 8);
    call.advance = TD_ADVANCE_ALL_OR_NONE;
    CHECK(run(&call) == TD_OK);
    logits[7][0] = INFINITY;
    CHECK(run(&call) == TD_BAD_ROW && tokens[7] == -1);
    for (int row = 0; row < ROWS; row++)
        CHECK(steps[row] == 1);
}

/* ---- The caller's threads ---- */

typedef struct seat {
    void (*job)(void *, int);
    void *argument;
    int worker;
} seat;

static int workers_asked;

static void *sit(void *place) {
    const seat *mine = place;
    mine->job(mine->argument, mine->worker);
    return NULL;
}

static void on_threads(int workers, void (*job)(void *, int), void *argument) {
    pthread_t threads[WORKERS];
    seat seats[WORKERS];
    CHECK(workers <= WORKERS);
    workers_asked = workers;
    for (int i = 0; i < workers; i++) {
        seats[i] = (seat){job, argument, i};
        CHECK(!pthread_create(&threads[i], NULL, sit, &seats[i]));
    }
    for (int i = 0; i < workers; i++)
        CHECK(!pthread_join(threads[i], NULL));
}

static void first_alone(int workers, void (*job)(void *, int), void *argument) {
    workers_asked = workers;
    job(argument, 0);
}

static void last_first(int workers, void (*job)(void *, int), void *argument) {
    workers_asked = workers;
    while (workers--)
        job(argument, workers);
}

CASE(any_way_to_run_the_workers_gives_the_same_tokens) {
    td_parallel *const ways[] = {on_threads, first_alone, last_first, NULL};
    for (int way = 0; way < 4; way++) {
        td_call call = good_call();
        expect_tokens_of(&call);
        call.workers = WORKERS;
        call.parallel = ways[way];
        workers_asked = 0;
        CHECK(run(&call) == TD_OK && as_expected());
        CHECK(workers_asked == (ways[way] ? WORKERS : 0));
        logits[ROWS - 1][0] = NAN;
        expected[ROWS - 1] = -1;
        CHECK(run(&call) == TD_BAD_ROW && as_expected());
    }
}

CASE(each_worker_needs_workspace) {
    td_call call = good_call();
    const size_t for_one = workspace_of(&call);
    void *workspace = malloc(for_one);
    call.workers = WORKERS;
    call.parallel = on_threads;
    CHECK(td_host_run(&call, workspace, for_one) == TD_SMALL_WORKSPACE);
    call.rows[0] = 1;
    CHECK(td_host_run(&call, workspace, for_one) == TD_OK && workers_asked == 0);
    free(workspace);
}

/* ---- The caller's floating-point mode ---- */

static uint64_t callers_mode;

static void each_in_another_mode(int workers, void (*job)(void *, int), void *argument) {
    CHECK(float_mode() == callers_mode);
    for (int worker = workers; worker-- > 0;) {
        const uint64_t mode = set_float_mode(FLOAT_MODES - 1 - worker);
        job(argument, worker);
        CHECK(float_mode() == mode);
    }
    write_float_mode(callers_mode);
}

CASE(no_mode_changes_a_result_and_each_is_restored) {
    static float got[ROWS][VOCAB], want[ROWS][VOCAB];
    td_parallel *const ways[] = {NULL, on_threads, each_in_another_mode};
    td_call call = good_call();
    for (int column = 0; column < VOCAB; column++)
        logits[0][column] *= 1e-42f;
    call.temperature.value = 0.7; /* which no float32 equals */
    call.tokens.type = TD_NONE;
    call.filtered = packed(want, TD_FLOAT32, VOCAB, 4);
    CHECK(run(&call) == TD_OK);
    call.filtered.data = got;
    call.workers = WORKERS;
    for (int i = 0; i < 3 * FLOAT_MODES; i++) {
        memset(got, 0, sizeof got);
        call.parallel = ways[i % 3];
        callers_mode = set_float_mode(i / 3);
        CHECK(run(&call) == TD_OK && float_mode() == callers_mode);
        CHECK(!memcmp(got, want, sizeof want));
    }
}

CASE(no_mode_changes_which_settings_are_refused) {
    td_call tiny = good_call(), huge = good_call();
    tiny.repetition_penalty.value = 1e-40;
    huge.temperature.value = 1e39;
    for (int i = 0; i < FLOAT_MODES; i++) {
        size_t bytes = 0;
        callers_mode = set_float_mode(i);
        CHECK(td_host_workspace(&tiny, &bytes) == TD_OK);
        CHECK(td_host_workspace(&huge, &bytes) == TD_BAD_SETTING);
        CHECK(td_host_run(&huge, NULL, 0) == TD_BAD_SETTING && float_mode() == callers_mode);
    }
}
