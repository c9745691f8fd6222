/* The numeric settings, from Python's numbers, lists and arrays. */
#ifndef TD_PYTHON_SETTINGS_H
#define TD_PYTHON_SETTINGS_H

#include "python/request.h"

bool tdpy_read_settings(request *r);
bool tdpy_read_setting(request *r, int setting, PyObject *object);

/* Whether a setting is given as Python objects, among which None is a row's default. */
bool tdpy_may_hold_none(PyObject *object);

/* One whole number for the call, from `low` to `high`. *value is left alone if none is given. */
bool tdpy_read_whole(request *r, keyword key, int64_t low, int64_t high, int64_t *value);

#endif
