/* Running a request on the CPU. */
#ifndef TD_PYTHON_RUN_HOST_H
#define TD_PYTHON_RUN_HOST_H

#include "python/request.h"

/* It needs at least one row. */
bool tdpy_run_on_host(request *r, bool raise_for_bad_rows);

#endif
