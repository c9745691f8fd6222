/* The private functions behind tokendraw._device_array and tokendraw._completions. */
#ifndef TD_PYTHON_DEVICE_MEMORY_H
#define TD_PYTHON_DEVICE_MEMORY_H

#include "python/binding.h"

extern PyMethodDef tdpy_device_memory_methods[];

#endif
