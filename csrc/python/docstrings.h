/* The docstrings of the public functions. Each opens with the signature that `inspect` reads. */
#ifndef TD_PYTHON_DOCSTRINGS_H
#define TD_PYTHON_DOCSTRINGS_H

#include "python/keywords.h"

/* The text lasts as long as the process. */
const char *tdpy_write_docstring(const signature *function);

#endif
