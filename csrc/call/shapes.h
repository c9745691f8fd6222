/* Giving a view its slot, by one of the rules for lining it up with the input's axes. */
#ifndef TD_CALL_SHAPES_H
#define TD_CALL_SHAPES_H

#include "call/frame.h"

/* Its shape and device become the call's. */
bool tdc_take_input(tdc_frame *f, tdc_view *input);

/* For a shape that is known to fit: the leading axes, with or without one more. */
void tdc_bind(tdc_frame *f, tdc_view *view, td_array *slot);

/* The same for the outer axes. */
void tdc_bind_outer(tdc_frame *f, tdc_view *view, td_array *slot);

bool tdc_bind_per_row(tdc_frame *f, tdc_view *view, td_array *slot);
bool tdc_bind_lists(tdc_frame *f, tdc_view *view, td_array *slot);
bool tdc_bind_broadcast(tdc_frame *f, tdc_view *view, td_array *slot);

/* The shape must be the leading axes and then `length`, or they alone if that is TDC_NO_AXIS. */
bool tdc_bind_exact(tdc_frame *f, tdc_view *view, td_array *slot, int64_t length);

/* Names both shapes, and what is `wanted`. */
bool tdc_refuse_shape(tdc_frame *f, const tdc_view *view, const char *wanted);

#endif
