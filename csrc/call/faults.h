/* A bad row, as an error that names its cause. */
#ifndef TD_CALL_FAULTS_H
#define TD_CALL_FAULTS_H

#include "call/frame.h"

/* Refuses the first bad row among `count`, whose faults start with that of row `first`. */
bool tdc_check_faults(tdc_frame *f, const td_fault *faults, int64_t first, int64_t count);

/* A wrong id on the host is an error even where bad rows are not. Call it after torch's noise is
 * taken, which may set the limit. */
bool tdc_check_ids(tdc_frame *f);

#endif
