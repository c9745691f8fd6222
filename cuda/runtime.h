/* What the Python binding needs of the CUDA runtime, behind plain C types.
 *
 * A td_runtime_error is NULL, or the text of CUDA's error. A stream is a cudaStream_t of the
 * current device. td_runtime_allocate sets things up at first use, so two threads must not be in
 * it at once. */
#ifndef TD_CUDA_RUNTIME_H
#define TD_CUDA_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef const char *td_runtime_error;

typedef struct td_device_facts {
    char name[256];
    int major, minor, sm_count, threads_per_sm;
    size_t memory;
} td_device_facts;

/* The reason behind TD_CUDA_FAILED. */
td_runtime_error td_runtime_last_error(void);

td_runtime_error td_runtime_device_count(int *count);
td_runtime_error td_runtime_describe(int device, td_device_facts *facts);

/* The device that can read `pointer`, or -1 if none can. NULL is on the current device. */
td_runtime_error td_runtime_locate(const void *pointer, int *device);

/* What a thread had before it entered a device. */
typedef struct td_visit {
    void *context;
    bool switched;
    int capture_mode;
} td_visit;

/* Makes `device` current, in the thread's own context if that is on it, and else in its primary
 * one. Until it leaves, the thread may allocate and wait while another one captures a graph: CUDA
 * would by default refuse that, and spoil the capture. All that follows here belongs in a visit. */
td_runtime_error td_runtime_enter(int device, td_visit *visit);
td_runtime_error td_runtime_leave(const td_visit *visit);

/* Tells contexts apart, and a context from itself before a reset. */
uint64_t td_runtime_context(void);

td_runtime_error td_runtime_is_capturing(void *stream, bool *capturing);

typedef struct td_allocation {
    void *data;
    unsigned long long unpooled; /* 0 if it is from a pool, else the driver's id for it */
} td_allocation;

/* In stream order; under capture the memory belongs to the graph. A device without memory pools,
 * which `pools` can feign, has none under capture, and waits for the stream before it frees. */
td_runtime_error td_runtime_allocate(int device, size_t bytes, void *stream, bool pools,
                                     td_allocation *memory);
td_runtime_error td_runtime_free(td_allocation memory, void *stream);

/* In stream order, either way. A source in pageable host memory has been read on return. */
td_runtime_error td_runtime_copy(void *to, const void *from, size_t bytes, void *stream);

td_runtime_error td_runtime_synchronize(void *stream);
td_runtime_error td_runtime_is_idle(void *stream, bool *idle);

/* Orders what `later` is given from now on after what `earlier` has been given. Does not block. */
td_runtime_error td_runtime_order(void *earlier, void *later);

/* Page-locked memory, into which a copy does not block, and an event to tell when it is over. Both
 * last as long as the current context. */
td_runtime_error td_runtime_make_landing(size_t bytes, void **memory, void **event);
td_runtime_error td_runtime_record(void *event, void *stream);
td_runtime_error td_runtime_has_happened(void *event, bool *happened);

/* Lets kernels reach whole pages of host memory while the current context lasts. *on_device is NULL
 * on a system that cannot. */
td_runtime_error td_runtime_map(void *memory, size_t bytes, void **on_device);

#endif
