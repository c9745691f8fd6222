/* One copy of the row's code is compiled for each instruction set. */
#ifndef TD_CPU_ISA_H
#define TD_CPU_ISA_H

#include "core/plan/plan.h"

/* Runs rows `start` to `end` - 1 in an aligned workspace. False if one of them is bad. */
typedef bool td_run_rows(const td_plan *plan, char *workspace, uint32_t start, uint32_t end);

td_run_rows td_run_rows_scalar, td_run_rows_avx2, td_run_rows_avx512, td_run_rows_neon;

/* NULL if this processor or build lacks the instruction set. */
td_run_rows *td_isa_runner(td_isa isa);

#endif
