/* Moving operands to where a call runs. Each moves as its extent and keeps its strides. */
#include "python/request.h"

#include <time.h>

#include "python/signals.h"

#define ALIGNMENT 16 /* the kernels' widest load */
#define BYTES_BETWEEN_SIGNALS ((size_t)128 << 20)

/* A wait spins for so long, and then naps, which can make it end a hundredth late. */
#define SPIN_NANOSECONDS 10000000
#define NAP_NANOSECONDS 50000

static size_t aligned(size_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* No bytes if the operand is not on that side. */
static extent extent_on(const operand *op, bool host) {
    return (op->device == HOST) == host ? tdpy_extent(op) : (extent){NULL, 0};
}

static size_t bytes_on(request *r, bool host) {
    size_t bytes = 0;
    for (EACH_OPERAND(op, r))
        bytes += aligned(extent_on(op, host).bytes);
    return bytes;
}

bool tdpy_await_stream(void *stream) {
    td_runtime_error error;
    bool idle = false;
    const int64_t spin_end = tdpy_nanoseconds() + SPIN_NANOSECONDS;
    tdpy_start_watch(1);
    while (!(error = td_runtime_is_idle(stream, &idle)) && !idle && !tdpy_must_stop())
        if (tdpy_nanoseconds() > spin_end)
            nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL);
    return tdpy_end_watch() && tdpy_cuda_ok(error);
}

bool tdpy_copy_and_wait(void *to, const void *from, size_t bytes, void *stream) {
    if (tdpy_can_watch_signals() && !tdpy_await_stream(stream))
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    td_runtime_error error = td_runtime_copy(to, from, bytes, stream);
    if (!error)
        error = td_runtime_synchronize(stream);
    PyEval_RestoreThread(thread);
    return tdpy_cuda_ok(error);
}

/* To the device */

/* A column of a large table must not take the table along. */
static bool close_gaps(request *r) {
    for (EACH_OPERAND(op, r)) {
        if (op->device != HOST || !tdpy_has_gaps(op))
            continue;
        int64_t length = op->slot->length;
        if (!tdpy_operand_convert(op, "compact"))
            return false;
        tdpy_bind(r, op, op->slot);
        op->slot->length = length;
    }
    return true;
}

/* Packs the host operands, and points each at where its copy will lie in `memory`. */
static bool pack(request *r, char *packed, char *memory) {
    size_t offset = 0;
    for (EACH_OPERAND(op, r)) {
        extent all = extent_on(op, true);
        if (!all.bytes)
            continue;
        for (size_t at = 0; at < all.bytes; at += BYTES_BETWEEN_SIGNALS) {
            if (at && PyErr_CheckSignals() < 0)
                return false;
            memcpy(packed + offset + at, all.start + at,
                   TD_MIN(all.bytes - at, BYTES_BETWEEN_SIGNALS));
        }
        op->data = memory + offset + (op->data - all.start);
        op->device = r->device;
        offset += aligned(all.bytes);
    }
    return true;
}

static bool upload(char *to, const char *from, size_t bytes, void *stream) {
    td_runtime_error error = NULL;
    for (size_t at = 0; !error && at < bytes; at += BYTES_BETWEEN_SIGNALS) {
        if (at && PyErr_CheckSignals() < 0)
            return false;
        PyThreadState *thread = PyEval_SaveThread();
        error =
            td_runtime_copy(to + at, from + at, TD_MIN(bytes - at, BYTES_BETWEEN_SIGNALS), stream);
        PyEval_RestoreThread(thread);
    }
    return tdpy_cuda_ok(error);
}

/* Through a pageable buffer of our own, because CUDA would read pinned memory only later, when the
 * caller may have refilled it. */
bool tdpy_upload_operands(request *r, device_scratch *memory) {
    if (!close_gaps(r))
        return false;
    size_t bytes = bytes_on(r, true);
    char *packed = calloc(bytes, 1);
    if (!packed)
        return PyErr_NoMemory();
    bool ok = tdpy_take_device_scratch(r, bytes, memory) && pack(r, packed, memory->data) &&
              upload(memory->data, packed, bytes, r->stream);
    free(packed);
    return ok;
}

/* To the host and back */

/* Sets homes[i] to where operand i was on the device, if it moves. */
static bool download(request *r, char *copies, char **homes) {
    for (EACH_OPERAND(op, r)) {
        extent all = extent_on(op, false);
        if (!all.bytes)
            continue;
        homes[op - r->operands] = op->data;
        if (!tdpy_copy_and_wait(copies, all.start, all.bytes, r->stream))
            return false;
        op->data = copies + (op->data - all.start);
        copies += aligned(all.bytes);
    }
    return true;
}

/* What lies in an operand's gaps is not ours to write. */
static bool write_back(const operand *op, char *home, void *stream) {
    if (!tdpy_has_gaps(op)) {
        extent all = tdpy_extent(op);
        return tdpy_copy_and_wait(home + (all.start - op->data), all.start, all.bytes, stream);
    }
    size_t item_bytes = (size_t)td_type_size(op->type);
    int64_t run = op->strides[op->ndim - 1] == (int64_t)item_bytes ? op->shape[op->ndim - 1] : 1;
    for (int64_t i = 0; i < tdpy_size(op->ndim, op->shape); i += run) {
        int64_t offset = tdpy_offset(op->ndim, op->shape, op->strides, i);
        if (!tdpy_copy_and_wait(home + offset, op->data + offset, (size_t)run * item_bytes, stream))
            return false;
    }
    return true;
}

bool tdpy_run_through_host(request *r) {
    size_t bytes = bytes_on(r, false);
    char *homes[MAX_OPERANDS] = {NULL}, *copies = malloc(TD_MAX(bytes, 1));
    bool ok = (copies || PyErr_NoMemory()) && download(r, copies, homes) &&
              tdpy_run_on_host(r, r->check == CHECK_ALWAYS);
    for (EACH_OPERAND(op, r))
        if (ok && op->written && homes[op - r->operands])
            ok = write_back(op, homes[op - r->operands], r->stream);
    free(copies);
    return ok;
}
