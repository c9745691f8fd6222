/* The arrays that a call returns: made in the input's library, or given as `out`. */
#ifndef TD_PYTHON_RESULTS_H
#define TD_PYTHON_RESULTS_H

#include "python/request.h"

bool tdpy_read_out(request *r);
bool tdpy_make_results(request *r);
PyObject *tdpy_deliver(request *r);

#endif
