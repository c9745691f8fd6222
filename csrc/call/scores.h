/* The arrays of `score` and of its gradient. */
#ifndef TD_CALL_SCORES_H
#define TD_CALL_SCORES_H

#include "call/frame.h"

/* After the settings and the history, whose rules for scoring it checks. */
bool tdc_take_scored(tdc_frame *f, tdc_view *view, bool has_history_length);

/* After that, for the slots of `gradient`, of the two upstream gradients and of the memo. */
bool tdc_take_for_gradient(tdc_frame *f, tdc_view *view, td_array *slot);

#endif
