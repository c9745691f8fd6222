/* A call on the host: its workspace, and its rows shared out among workers. */
#include <stdatomic.h>

#include "core/base/float_mode.h"
#include "core/plan/settle.h"
#include "core/plan/texts.h"
#include "cpu/isa.h"

#define TD_CACHE_LINE 64
#define TD_VALUES_A_TURN 32768 /* a worker takes about so many at once: some microseconds' work */

typedef struct host_job {
    td_plan plan;
    td_run_rows *run;
    char *workspace;
    int workers;
    uint32_t rows_a_turn;
    _Atomic uint64_t next_row;
    atomic_bool bad;
} host_job;

static td_status prepare(const td_call *call, host_job *job, size_t *bytes) {
    *bytes = 0;
    td_status status = td_make_plan(call, &job->plan);
    if (status != TD_OK || job->plan.row_count == 0)
        return status;
    job->run = td_isa_runner(call->isa);
    if (!job->run)
        return TD_NO_ISA;
    job->workers = 1;
    if (call->parallel && call->workers > 1)
        job->workers = (int)TD_MIN((uint32_t)call->workers, job->plan.row_count);
    td_lay_out(&job->plan, 1, SIZE_MAX, false);
    *bytes = job->workers * td_worker_bytes(&job->plan) + TD_CACHE_LINE;
    return TD_OK;
}

td_status td_host_workspace(const td_call *call, size_t *bytes) {
    host_job job;
    td_float_mode mode;
    td_enter_default_mode(&mode);
    td_status status = prepare(call, &job, bytes);
    td_restore_mode(&mode);
    return status;
}

static void work(void *argument, int worker) {
    host_job *job = argument;
    char *workspace = job->workspace + worker * td_worker_bytes(&job->plan);
    const uint64_t rows = job->plan.row_count;
    td_float_mode mode;
    td_enter_default_mode(&mode);
    for (uint64_t start = 0; (start = atomic_fetch_add(&job->next_row, job->rows_a_turn)) < rows;) {
        uint64_t end = TD_MIN(start + job->rows_a_turn, rows);
        if (job->run(&job->plan, workspace, (uint32_t)start, (uint32_t)end))
            continue;
        atomic_store(&job->bad, true);
        if (TD_MUST_STOP(&job->plan))
            break;
    }
    td_restore_mode(&mode);
}

static bool run_in_parallel(const td_call *call, host_job *job, td_float_mode *callers) {
    int64_t rows =
        TD_MIN(TD_VALUES_A_TURN / call->input.length, job->plan.row_count / job->workers / 8);
    /* Whole sequences, so that a worker can skip the positions that are not reached. */
    const uint32_t unit = td_settled_together(&job->plan);
    job->rows_a_turn = (uint32_t)TD_MAX(rows / unit, 1) * unit;
    atomic_init(&job->next_row, 0);
    atomic_init(&job->bad, false);
    td_restore_mode(callers); /* for the caller's own code, and any thread that it starts */
    call->parallel(job->workers, work, job);
    td_enter_default_mode(callers);
    return !atomic_load(&job->bad);
}

static bool settle_sequences(const td_plan *plan, bool appends) {
    bool good = true;
    for (uint32_t number = 0; number < plan->row_count; number += plan->rows[0])
        good &= td_settle_sequence(plan, number, appends, false);
    if (!good && plan->any_bad)
        __atomic_store_n(plan->any_bad, 1, __ATOMIC_RELAXED);
    return good;
}

/* After all rows have run. False if a bad one counts. */
static bool settle(const td_call *call, const td_plan *plan, bool good) {
    const bool has_texts = td_has_texts(plan);
    const bool all_or_none = has_texts && call->extras->completions->all_or_none;
    if (td_verifies(plan)) {
        good = settle_sequences(plan, has_texts && !all_or_none);
        if (good && all_or_none)
            settle_sequences(plan, true);
    } else if (has_texts && (good || !all_or_none)) {
        for (uint32_t number = 0; number < plan->row_count; number++)
            td_settle_text(plan, number);
    }
    if (good && call->advance == TD_ADVANCE_ALL_OR_NONE) {
        for (uint32_t number = 0; number < plan->row_count; number += td_settled_together(plan))
            td_advance_if_drawn(plan, number);
    }
    return good;
}

static td_status run(const td_call *call, void *workspace, size_t bytes, td_float_mode *callers) {
    host_job job;
    size_t needed = 0;
    td_status status = prepare(call, &job, &needed);
    if (status != TD_OK || job.plan.row_count == 0)
        return status;
    if (td_only_stops(&job.plan)) {
        for (uint32_t number = 0; number < job.plan.row_count; number++)
            td_stop_if_marked(&job.plan, number);
        return TD_OK;
    }
    if (!workspace || bytes < needed)
        return TD_SMALL_WORKSPACE;
    job.workspace = (char *)workspace + (-(uintptr_t)workspace & (TD_CACHE_LINE - 1));
    bool good = job.workers > 1 ? run_in_parallel(call, &job, callers)
                                : job.run(&job.plan, job.workspace, 0, job.plan.row_count);
    if (TD_MUST_STOP(&job.plan))
        return TD_BAD_ROW;
    return settle(call, &job.plan, good) ? TD_OK : TD_BAD_ROW;
}

td_status td_host_run(const td_call *call, void *workspace, size_t bytes) {
    td_float_mode mode;
    td_enter_default_mode(&mode);
    td_status status = run(call, workspace, bytes, &mode);
    td_restore_mode(&mode);
    return status;
}
