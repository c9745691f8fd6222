/* Stands in for cuda/ in a build without nvcc, so that the binding needs no conditionals. */
#include "runtime.h"
#include "tokendraw.h"

#if !TD_WITH_CUDA
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define MISSING(declaration)            \
    td_runtime_error declaration {      \
        return td_runtime_last_error(); \
    }

td_runtime_error td_runtime_last_error(void) {
    return "this tokendraw was built without CUDA; install it again with nvcc on the PATH, or "
           "pass arrays on the host";
}

MISSING(td_runtime_device_count(int *count))
MISSING(td_runtime_describe(int device, td_device_facts *facts))
MISSING(td_runtime_locate(const void *pointer, int *device))
MISSING(td_runtime_enter(int device, td_visit *visit))
MISSING(td_runtime_leave(const td_visit *visit))
MISSING(td_runtime_is_capturing(void *stream, bool *capturing))
MISSING(td_runtime_allocate(int device, size_t bytes, void *stream, bool pools,
                            td_allocation *memory))
MISSING(td_runtime_free(td_allocation memory, void *stream))
MISSING(td_runtime_copy(void *to, const void *from, size_t bytes, void *stream))
MISSING(td_runtime_synchronize(void *stream))
MISSING(td_runtime_order(void *earlier, void *later))
MISSING(td_runtime_is_idle(void *stream, bool *idle))
MISSING(td_runtime_make_landing(size_t bytes, void **memory, void **event))
MISSING(td_runtime_record(void *event, void *stream))
MISSING(td_runtime_has_happened(void *event, bool *happened))
MISSING(td_runtime_map(void *memory, size_t bytes, void **on_device))

uint64_t td_runtime_context(void) {
    return 0;
}

td_status td_cuda_workspace(const td_call *call, size_t *bytes) {
    return TD_CUDA_FAILED;
}

td_status td_cuda_run(const td_call *call, void *workspace, size_t bytes, void *stream) {
    return TD_CUDA_FAILED;
}
#endif
