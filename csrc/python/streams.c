#include "python/streams.h"

#include <time.h>

#include "python/signals.h"

/* A wait spins for so long, and then naps, which can make it end a hundredth late. */
#define SPIN_NANOSECONDS 10000000
#define NAP_NANOSECONDS 50000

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
