/* The process's pool of helper threads, as a td_parallel. */
#ifndef TD_PYTHON_POOL_H
#define TD_PYTHON_POOL_H

#include "tokendraw.h"

/* Threads start at first need, and again in a forked child. They serve one caller at a time:
 * another that comes meanwhile runs its job alone, since the cores are taken anyway. */
td_parallel td_pool_run;

#endif
