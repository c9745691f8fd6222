/* What Python needs to know of an array of any library: where it lies, and its values. */
#ifndef TD_PYTHON_FETCH_H
#define TD_PYTHON_FETCH_H

#include "python/binding.h"

PyObject *tdpy_inspect(PyObject *module, PyObject *args);
PyObject *tdpy_fetch(PyObject *module, PyObject *args);

#endif
