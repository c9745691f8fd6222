/* Which arrays a call gives, and of what type and shape. */
#ifndef TD_CALL_RESULTS_H
#define TD_CALL_RESULTS_H

#include "call/frame.h"

#define TDC_MOST_RESULTS 7

typedef struct tdc_result {
    const char *name;
    td_array *slot;
    td_type type;
    int64_t length; /* of an axis after the rows', or TDC_NO_AXIS */
} tdc_result;

/* Returns how many there are. The first is the tokens or the filtered rows, but in score. */
int tdc_list_results(tdc_frame *f, tdc_result results[TDC_MOST_RESULTS]);

/* Describes a result in a new view, but for the memory and strides that the front end gives it. */
void tdc_shape_result(tdc_frame *f, const tdc_result *result, tdc_view *view);
void tdc_bind_result(tdc_frame *f, const tdc_result *result, tdc_view *view);

/* The caller's array for the first result. */
bool tdc_take_out(tdc_frame *f, tdc_view *view);

#endif
