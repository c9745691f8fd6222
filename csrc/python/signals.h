/* Letting Ctrl-C into a long call. While the main thread works without the GIL, it takes that back
 * now and then to run Python's signal handlers. If one raises, all the call's threads stop. */
#ifndef TD_PYTHON_SIGNALS_H
#define TD_PYTHON_SIGNALS_H

#include <stdbool.h>
#include <stdint.h>

bool tdpy_signals_init(void);

/* False off the main thread, where no handler runs, and in a call that a handler makes. */
bool tdpy_can_watch_signals(void);

/* Releases the GIL. The main thread will look at the clock once in `asks` times that it asks. */
void tdpy_start_watch(int asks);

/* For the threads of the watched call, without the GIL. Once true, it stays so. */
bool tdpy_must_stop(void);

/* Runs the handlers if that is due. It does nothing unless this thread is watching. */
void tdpy_poll_signals(void);

/* Takes the GIL back. False, with the error set, if a handler raised. */
bool tdpy_end_watch(void);

/* A monotonic clock. */
int64_t tdpy_nanoseconds(void);

#endif
