/* Where a call's noise comes from: its seed, and its lanes. */
#ifndef TD_PYTHON_SEEDS_H
#define TD_PYTHON_SEEDS_H

#include "python/request.h"

bool tdpy_seeds_init(void);
bool tdpy_read_seed(request *r);
bool tdpy_watch_seed_reuse(request *r);

#endif
