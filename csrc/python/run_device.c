#include "python/run_device.h"

#include "call/faults.h"
#include "call/noise.h"
#include "call/parts.h"
#include "python/flags.h"
#include "python/intake.h"
#include "python/results.h"
#include "python/scratch.h"
#include "python/signals.h"
#include "python/staging.h"
#include "python/streams.h"
#include "python/torch_seed.h"

/* Graph capture */

static bool is_in_device_memory(request *r, const td_integer *setting) {
    const tdc_view *view = tdc_view_in(&r->frame, &setting->rows);
    return view && view->device != TDC_HOST;
}

static const operand *first_host_operand(request *r) {
    for (EACH_OPERAND(op, r))
        if (op->view->device == TDC_HOST && tdc_extent_of(op->view).bytes)
            return op;
    return NULL;
}

/* Why the call could not be captured, or NULL. A %s in it stands for *culprit. */
static const char *obstacle_to_capture(request *r, const char **culprit) {
    const operand *on_host = first_host_operand(r);
    *culprit = on_host ? on_host->view->name : NULL;
    if (r->check == CHECK_ALWAYS)
        return "check=True synchronises, which graph capture forbids; leave it out";
    if (tdpy_options.cpu_only)
        return "TOKENDRAW_BACKEND=cpu synchronises, which graph capture forbids; unset it";
    if (on_host)
        return "%s is on the host, and graph capture cannot copy it; move it to the device";
    if (r->torch_seed && r->frame.purpose.draws)
        return "seed is torch's noise, which graph capture would freeze; pass an integer seed, and "
               "step as a device array, with advance=True";
    if (!is_in_device_memory(r, &r->frame.call.seed) &&
        !is_in_device_memory(r, &r->frame.call.step) && tdc_is_random(&r->frame))
        return "under graph capture, a seed and a step on the host would freeze, and every replay "
               "would draw with the same noise; pass step as a device array, with advance=True";
    return NULL;
}

static bool check_capture(request *r) {
    const char *culprit, *obstacle = obstacle_to_capture(r, &culprit);
    bool capturing = false;
    if (obstacle && !tdpy_cuda_ok(td_runtime_is_capturing(r->stream, &capturing)))
        return false;
    return !capturing || tdpy_fail(PyExc_ValueError, obstacle, culprit);
}

/* Operands that live on other streams */

typedef struct stream_set {
    int count;
    void *streams[TDC_MAX_VIEWS];
} stream_set;

static void add_stream(stream_set *set, void *stream) {
    for (int i = 0; i < set->count; i++)
        if (set->streams[i] == stream)
            return;
    set->streams[set->count++] = stream;
}

/* A caller who names the stream has ordered the work. So has one who captures, and a wait for a
 * stream outside the capture would spoil it. */
static bool find_other_streams(request *r, stream_set *others) {
    others->count = 0;
    if (r->given[KEY_stream])
        return true;
    for (EACH_OPERAND(op, r)) {
        if (op->exchange != r->input->exchange && !tdpy_operand_find_stream(op))
            return false;
        if (op->view->device != TDC_HOST && op->stream != NO_STREAM && op->stream != r->stream)
            add_stream(others, op->stream);
    }
    bool capturing = false;
    if (others->count && !tdpy_cuda_ok(td_runtime_is_capturing(r->stream, &capturing)))
        return false;
    if (capturing)
        others->count = 0;
    return true;
}

static bool wait_for(const stream_set *others, void *stream) {
    for (int i = 0; i < others->count; i++)
        if (!tdpy_cuda_ok(td_runtime_order(others->streams[i], stream)))
            return false;
    return true;
}

/* Their next work may read what the call writes, or refill what it reads. */
static bool hold_back(const stream_set *others, void *stream) {
    for (int i = 0; i < others->count; i++)
        if (!tdpy_cuda_ok(td_runtime_order(stream, others->streams[i])))
            return false;
    return true;
}

/* The launch */

/* Device memory that lasts for one call. Each is empty unless it is needed. */
typedef struct temporaries {
    device_scratch operands, workspace, faults;
} temporaries;

static bool launch_parts(request *r, temporaries *t) {
    int64_t part_rows = tdc_plan_parts(&r->frame);
    td_fault *faults = (td_fault *)t->faults.data;
    if (part_rows ==
        r->frame.rows) { /* most calls need no workspace, and so are planned only once */
        tdc_select_part(&r->frame, 0);
        r->frame.call.faults = faults;
        td_status status = td_cuda_run(&r->frame.call, NULL, 0, r->stream);
        if (status != TD_SMALL_WORKSPACE)
            return tdpy_status_ok(status);
    }
    size_t bytes;
    if (!tdpy_status_ok(tdc_measure_parts(&r->frame, part_rows, td_cuda_workspace, &bytes)) ||
        !tdpy_take_device_scratch(r, bytes, &t->workspace))
        return false;
    for (int64_t row = 0; row < r->frame.rows; row += part_rows) {
        tdc_select_part(&r->frame, row);
        r->frame.call.faults = faults ? faults + row : NULL;
        if (!tdpy_status_ok(td_cuda_run(&r->frame.call, t->workspace.data, bytes, r->stream)))
            return false;
    }
    return true;
}

static bool fetch_and_check_faults(request *r, const void *device_faults) {
    size_t bytes = (size_t)r->frame.rows * sizeof(td_fault);
    td_fault *faults = malloc(bytes);
    bool ok = (faults || PyErr_NoMemory()) &&
              tdpy_copy_and_wait(faults, device_faults, bytes, r->stream) &&
              tdc_check_faults(&r->frame, faults, 0, r->frame.rows);
    free(faults);
    return ok;
}

/* A wait that can be interrupted cannot have the copy of the faults queued behind the kernel. To
 * keep it as quick, a flag tells whether there is anything to copy. */
static bool launch_and_check(request *r, temporaries *t, const stream_set *others) {
    bad_row_flags *on_host = NULL, *on_device = NULL;
    if (!tdpy_take_device_scratch(r, (size_t)r->frame.rows * sizeof(td_fault), &t->faults) ||
        (tdpy_can_watch_signals() && !tdpy_find_flags(&on_host, &on_device)))
        return false;
    r->frame.call.any_bad = on_device ? &on_device->checked : NULL;
    if (!launch_parts(r, t))
        return false;
    if (on_host && !tdpy_await_stream(r->stream)) {
        /* The kernel is still to run, and results of our own are freed on the default stream. */
        (void)td_runtime_order(r->stream, DEFAULT_STREAM);
        for (int i = 0; i < others->count; i++)
            (void)td_runtime_order(r->stream, others->streams[i]);
        return false;
    }
    return (on_device && !tdpy_take_flag(&on_host->checked)) ||
           fetch_and_check_faults(r, t->faults.data);
}

static bool launch(request *r, const stream_set *others) {
    if (r->check == CHECK_DEFAULT) {
        bad_row_flags *on_host, *on_device;
        if (!tdpy_find_flags(&on_host, &on_device))
            return false;
        bad_row_flags *flags = tdpy_options.cpu_only ? on_host : on_device;
        r->frame.call.any_bad = flags ? &flags->unchecked : NULL;
    }
    if (tdpy_options.cpu_only)
        return tdpy_run_through_host(r);
    temporaries t = {0};
    bool ok = (!first_host_operand(r) || tdpy_upload_operands(r, &t.operands)) &&
              (r->check == CHECK_ALWAYS ? launch_and_check(r, &t, others) : launch_parts(r, &t));
    ok = tdpy_return_device_scratch(r, &t.faults, ok);
    ok = tdpy_return_device_scratch(r, &t.workspace, ok);
    return tdpy_return_device_scratch(r, &t.operands, ok);
}

static bool run_on_current_device(request *r) {
    stream_set others;
    if (!check_capture(r) || !tdpy_take_torch_noise(r) || !tdc_check_ids(&r->frame) ||
        !find_other_streams(r, &others) || !tdpy_make_results(r))
        return false;
    return !r->frame.rows ||
           (wait_for(&others, r->stream) && launch(r, &others) && hold_back(&others, r->stream));
}

bool tdpy_run_on_device(request *r) {
    td_visit visit;
    return tdpy_cuda_ok(td_runtime_enter(r->frame.device, &visit)) &&
           tdpy_leave_device(&visit, run_on_current_device(r));
}
