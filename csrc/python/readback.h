/* Reading flags back from a GPU without keeping it waiting, for Completions.done(). */
#ifndef TD_PYTHON_READBACK_H
#define TD_PYTHON_READBACK_H

#include "python/binding.h"

PyObject *tdpy_start_readback(PyObject *module, PyObject *args);
PyObject *tdpy_all_were_set(PyObject *module, PyObject *capsule);

#endif
