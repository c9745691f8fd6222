/* The arguments that are arrays, in any of the forms that each may have. */
#ifndef TD_PYTHON_ARRAYS_H
#define TD_PYTHON_ARRAYS_H

#include "python/request.h"

bool tdpy_read_input(request *r);

/* Converts an input of integers or bools on the host to float32. */
bool tdpy_convert_input(request *r);

/* Those of the edits, and `ids`. */
bool tdpy_read_arrays(request *r);

bool tdpy_read_drafts(request *r);

/* After the other arrays, in score: its tokens, and what its gradient takes. */
bool tdpy_read_scored(request *r);

/* A new operand from an array or from lists, which has no slot yet. */
tdc_view *tdpy_add_token_ids(request *r, const char *name, PyObject *object);

bool tdpy_read_sequences(request *r, const char *name, PyObject *object, td_sequences *slot);

#endif
