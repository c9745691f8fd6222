/* The arguments that hold for a whole call: choices by name, switches, sizes and the stream. */
#ifndef TD_PYTHON_OPTIONS_H
#define TD_PYTHON_OPTIONS_H

#include "python/request.h"

bool tdpy_read_options(request *r);
bool tdpy_read_stream(request *r);

#endif
