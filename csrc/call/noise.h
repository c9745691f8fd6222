/* Whether a call uses noise, and in which lanes. Ask once its settings and seed have been taken. */
#ifndef TD_CALL_NOISE_H
#define TD_CALL_NOISE_H

#include "call/frame.h"

/* Whether it needs a seed: for a draw, or for XTC's coin. */
bool tdc_has_noise(tdc_frame *f);

/* Whether noise may change its result, as far as scalars tell. */
bool tdc_is_random(tdc_frame *f);

/* As far as temperatures for each row on the host tell. */
bool tdc_every_row_is_greedy(tdc_frame *f);

/* By default a row's lane is its index in this shape of the outer axes: those along which the seed
 * is broadcast. False if no two rows share a seed, and so all lanes are 0. */
bool tdc_shape_lanes(tdc_frame *f, int64_t *shape);

/* Makes a new view the default lanes, from that shape. */
void tdc_number_lanes(tdc_frame *f, tdc_view *lanes, const int64_t *shape);

#endif
