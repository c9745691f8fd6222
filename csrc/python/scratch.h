/* Device memory that lasts for one call. A framework's cache may hold the whole GPU, so the memory
 * comes from the input's library if that can give it, and else from the runtime. */
#ifndef TD_PYTHON_SCRATCH_H
#define TD_PYTHON_SCRATCH_H

#include "python/request.h"

/* Starts as zeros. The last three hold the memory. */
typedef struct device_scratch {
    char *data;
    dl_versioned *managed;
    PyObject *holder;
    td_allocation own;
} device_scratch;

/* In the order of the call's stream. What was asked for is returned, even if it was not given. */
bool tdpy_take_device_scratch(const request *r, size_t bytes, device_scratch *s);
bool tdpy_return_device_scratch(const request *r, device_scratch *s, bool ok);

#endif
