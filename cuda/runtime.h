/* What the Python binding needs of the CUDA runtime, behind plain C types.
 *
 * Each function returns NULL, or the text of CUDA's error. A stream is a cudaStream_t of the
 * current device. td_runtime_allocate and td_runtime_flag set things up at first use, so two
 * threads must not be in them at once. */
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

/* Makes `device` current. Switching to *previous undoes it. */
td_runtime_error td_runtime_switch(int device, int *previous);

td_runtime_error td_runtime_is_capturing(void *stream, bool *capturing);

/* In stream order. Under capture the memory belongs to the graph. */
td_runtime_error td_runtime_allocate(int device, size_t bytes, void *stream, void **memory);
td_runtime_error td_runtime_free(void *memory, void *stream);

/* In stream order, either way. A source in pageable host memory has been read on return. */
td_runtime_error td_runtime_copy(void *to, const void *from, size_t bytes, void *stream);

td_runtime_error td_runtime_synchronize(void *stream);

/* Orders what `later` is given from now on after what `earlier` has been given. Does not block. */
td_runtime_error td_runtime_order(void *earlier, void *later);

/* A new zeroed word of pinned host memory, which every device can write at the same address. */
td_runtime_error td_runtime_flag(int32_t **flag);

#endif
