/* The lists and dicts that a loop passes at every step, which NumPy would take longer to read than
 * the draw takes. Only their plainest forms are read here, with no Python code run meanwhile. For
 * any other, these give NULL with no error set, and tokendraw._convert reads or refuses it. */
#ifndef TD_PYTHON_LISTS_H
#define TD_PYTHON_LISTS_H

#include "python/binding.h"

#include "core/plan/settings.h"

/* From a list of numbers, in which None stands for `absent`. Seeds cannot be absent. */
PyObject *tdpy_array_of_settings(PyObject *list, td_domain domain, double absent);

/* From a list of ids, or a list of those and None, whose short rows are padded with -1. */
PyObject *tdpy_array_of_ids(PyObject *list);

/* The tuple (ids, values), from a dict or a list of dicts and None. */
PyObject *tdpy_arrays_of_bias(PyObject *object);

#endif
