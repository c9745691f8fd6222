/* The GPU's functions, as an engine calls them. Only cases named gpu_ see a device. */
#include <cuda_runtime_api.h>

#include "cases.h"
#include "float_modes.h"

/* So long that a row's summary does not fit a cluster's shared memory, and needs the workspace. */
enum { ROWS = 2, VOCAB = 1 << 24 };

static float logits[ROWS][VOCAB];
static int32_t tokens[ROWS];

static td_call host_call(void) {
    fill(logits[0], ROWS * VOCAB);
    td_call call = td_defaults();
    call.rows[0] = ROWS;
    call.logits = 1;
    call.input = packed(logits, TD_FLOAT32, VOCAB, 4);
    call.tokens = packed(tokens, TD_INT32, 1, 4);
    call.top_p.value = 0.9;
    return call;
}

static void *allocate(size_t bytes) {
    void *memory = NULL;
    CHECK(!cudaMalloc(&memory, bytes) && !cudaMemset(memory, 0, bytes));
    return memory;
}

static td_call on_device(td_call call) {
    call.input.data = allocate(sizeof logits);
    call.tokens.data = allocate(sizeof tokens);
    CHECK(!cudaMemcpy(call.input.data, logits, sizeof logits, cudaMemcpyHostToDevice));
    return call;
}

static td_status run_on_host(const td_call *call) {
    static char workspace[1 << 24];
    return td_host_run(call, workspace, sizeof workspace);
}

static int has_the_hosts_tokens(const td_call *call) {
    int32_t drawn[ROWS];
    CHECK(!cudaMemcpy(drawn, call->tokens.data, sizeof drawn, cudaMemcpyDeviceToHost));
    return !memcmp(drawn, tokens, sizeof drawn);
}

CASE(a_missing_device_is_a_status) {
    td_call call = host_call();
    size_t bytes = 1;
    CHECK(td_cuda_workspace(&call, &bytes) == TD_CUDA_FAILED && bytes == 0);
    CHECK(td_cuda_run(&call, NULL, 0, NULL) == TD_CUDA_FAILED);
    CHECK(cudaGetLastError() != cudaSuccess);
    CHECK(run_on_host(&call) == TD_OK);
}

CASE(a_call_is_checked_before_the_device_is_asked) {
    int32_t steps[ROWS] = {0};
    td_call call = host_call();
    call.step.rows = packed(steps, TD_INT32, 1, 4);
    call.advance = TD_ADVANCE_ALL_OR_NONE;
    CHECK(td_cuda_run(&call, NULL, 0, NULL) == TD_BAD_COMBINATION);
    call.top_p.value = NAN;
    CHECK(td_cuda_run(&call, NULL, 0, NULL) == TD_BAD_SETTING);
    call.size = 0;
    CHECK(td_cuda_run(&call, NULL, 0, NULL) == TD_BAD_VERSION);
}

CASE(gpu_workspace_must_be_large_enough_but_may_start_anywhere) {
    const td_call host = host_call(), call = on_device(host);
    size_t bytes = 0;
    CHECK(run_on_host(&host) == TD_OK);
    CHECK(td_cuda_workspace(&call, &bytes) == TD_OK && bytes > 0);
    char *workspace = allocate(bytes + 1);
    CHECK(!cudaMemset(workspace, 0xff, bytes + 1));
    CHECK(td_cuda_run(&call, workspace, bytes - 1, NULL) == TD_SMALL_WORKSPACE);
    CHECK(td_cuda_run(&call, NULL, bytes, NULL) == TD_SMALL_WORKSPACE);
    CHECK(td_cuda_run(&call, workspace + 1, bytes, NULL) == TD_OK);
    CHECK(has_the_hosts_tokens(&call));
}

CASE(gpu_reports_bad_rows_in_its_own_memory) {
    const td_call host = host_call();
    logits[1][12345] = INFINITY;
    CHECK(run_on_host(&host) == TD_BAD_ROW);

    td_fault faults[ROWS];
    int32_t any_bad = 0;
    size_t bytes = 0;
    td_call call = on_device(host);
    call.faults = allocate(sizeof faults);
    call.any_bad = allocate(sizeof any_bad);
    CHECK(td_cuda_workspace(&call, &bytes) == TD_OK);
    CHECK(td_cuda_run(&call, allocate(bytes), bytes, NULL) == TD_OK);
    CHECK(has_the_hosts_tokens(&call) && tokens[1] == -1);
    CHECK(!cudaMemcpy(faults, call.faults, sizeof faults, cudaMemcpyDeviceToHost));
    CHECK(!cudaMemcpy(&any_bad, call.any_bad, sizeof any_bad, cudaMemcpyDeviceToHost));
    CHECK(any_bad == 1 && faults[0].cause == TD_CAUSE_NONE);
    CHECK(faults[1].cause == TD_CAUSE_VALUE && faults[1].where == 12345);
}

static void expect_the_hosts_tokens(const td_call *host) {
    const td_call call = on_device(*host);
    size_t bytes = 0;
    CHECK(td_cuda_workspace(&call, &bytes) == TD_OK);
    CHECK(td_cuda_run(&call, allocate(bytes), bytes, NULL) == TD_OK);
    CHECK(has_the_hosts_tokens(&call));
}

CASE(gpu_works_again_after_a_reset) {
    const td_call host = host_call();
    CHECK(run_on_host(&host) == TD_OK);
    for (int i = 0; i < 3; i++) {
        expect_the_hosts_tokens(&host);
        CHECK(!cudaDeviceReset());
    }
}

CASE(gpu_settings_are_read_alike_in_any_mode) {
    td_call host = host_call();
    host.temperature.value = 1e-40; /* if it is flushed, the lowest id of the best logits wins */
    for (int column = 0; column < VOCAB; column++)
        logits[0][column] = 1;
    CHECK(run_on_host(&host) == TD_OK && tokens[0] != 0);
    for (int i = 0; i < FLOAT_MODES; i++) {
        const td_call call = on_device(host);
        size_t bytes = 0;
        CHECK(td_cuda_workspace(&call, &bytes) == TD_OK);
        void *workspace = allocate(bytes);
        const uint64_t mode = set_float_mode(i);
        CHECK(td_cuda_run(&call, workspace, bytes, NULL) == TD_OK && float_mode() == mode);
        set_float_mode(0);
        CHECK(has_the_hosts_tokens(&call));
    }
}
