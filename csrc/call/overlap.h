/* An array that a call writes must be writable, and must share its memory with nothing else. */
#ifndef TD_CALL_OVERLAP_H
#define TD_CALL_OVERLAP_H

#include "call/frame.h"

bool tdc_check_writes(tdc_frame *f);

#endif
