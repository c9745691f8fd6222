/* Fitting any number of leading axes to a td_call's three, which may take several calls. Axes of
 * size 1 are dropped, and one joins its inner neighbour where every view allows it. Axes are never
 * reordered, so rows keep their numbers, and a part is a run of them. */
#ifndef TD_CALL_PARTS_H
#define TD_CALL_PARTS_H

#include "call/frame.h"

/* Sets the call's row axes and strides, and returns the number of rows in a part. */
int64_t tdc_plan_parts(tdc_frame *f);

/* Points the call at the part that starts at `row`. */
void tdc_select_part(tdc_frame *f, int64_t row);

/* The workspace that serves every part. `measure` is td_host_workspace or td_cuda_workspace. */
td_status tdc_measure_parts(tdc_frame *f, int64_t part_rows,
                            td_status (*measure)(const td_call *call, size_t *bytes),
                            size_t *bytes);

#endif
