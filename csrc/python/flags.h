/* Words on the host that kernels set on meeting a bad row, and that the host reads, so that neither
 * waits for the other. */
#ifndef TD_PYTHON_FLAGS_H
#define TD_PYTHON_FLAGS_H

#include "python/binding.h"

typedef struct bad_row_flags {
    int32_t unchecked; /* for a later call to warn of */
    int32_t checked;   /* for the main thread, which is waiting to know */
} bad_row_flags;

bool tdpy_flags_init(void);

/* Those of the current context. *on_device is NULL if kernels cannot reach them. */
bool tdpy_find_flags(bad_row_flags **on_host, bad_row_flags **on_device);

/* Tells whether a flag was set, and clears it. It neither fails nor calls CUDA. */
bool tdpy_take_flag(int32_t *flag);

/* Warns if an earlier call left a flag unchecked. */
bool tdpy_warn_of_bad_rows(void);

#endif
