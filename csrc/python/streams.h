/* Waiting for a CUDA stream without the GIL. */
#ifndef TD_PYTHON_STREAMS_H
#define TD_PYTHON_STREAMS_H

#include "python/binding.h"

/* Waits for `stream` until a signal's handler raises. Needs tdpy_can_watch_signals(). */
bool tdpy_await_stream(void *stream);

/* Copies in the order of `stream`, and waits for it without the GIL. */
bool tdpy_copy_and_wait(void *to, const void *from, size_t bytes, void *stream);

#endif
