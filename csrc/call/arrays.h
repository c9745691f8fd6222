/* The arrays that give each row a list, or a value for each column. Each function checks a view's
 * type and shape, and gives it its slot. */
#ifndef TD_CALL_ARRAYS_H
#define TD_CALL_ARRAYS_H

#include "call/frame.h"
#include "core/plan/arrays.h"
#include "core/plan/settings.h"

/* For any array of token ids, before it is taken. */
bool tdc_check_token_ids(tdc_frame *f, tdc_view *view);

/* For the input and draft_probs, where the front end cannot convert them. */
bool tdc_check_floats(tdc_frame *f, const tdc_view *view);

/* Whether an array of TD_ARRAYS is a list of token ids for each row, as the history is. */
#define TDC_IS_TOKEN_LIST(types, group) \
    ((types) == TD_INTEGERS && ((group) == TD_IN_EDIT || (group) == TD_IN_FILTER))

bool tdc_take_token_list(tdc_frame *f, tdc_view *view, td_array *slot);
bool tdc_take_sequences(tdc_frame *f, tdc_view *view, td_sequences *slot);
bool tdc_take_sparse_bias(tdc_frame *f, tdc_view *ids, tdc_view *values);
bool tdc_take_dense_bias(tdc_frame *f, tdc_view *view);
bool tdc_take_mask(tdc_frame *f, tdc_view *view);
bool tdc_take_bitmask(tdc_frame *f, tdc_view *view);
bool tdc_take_ids(tdc_frame *f, tdc_view *view);

/* In verify. Without draft_probs, a draft must equal the plain draw. */
bool tdc_take_drafts(tdc_frame *f, tdc_view *view);
bool tdc_take_draft_probs(tdc_frame *f, tdc_view *view);

#endif
