/* Running a request on a GPU, in the order of its stream. Launches keep the GIL, which also guards
 * what cuda/ sets up at first use. */
#ifndef TD_PYTHON_RUN_DEVICE_H
#define TD_PYTHON_RUN_DEVICE_H

#include "python/request.h"

/* Makes the results too, since that needs the device to be current. */
bool tdpy_run_on_device(request *r);

#endif
