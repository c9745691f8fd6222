/* A row's share of the contract's noise. */
#ifndef TD_CORE_ROW_NOISE_H
#define TD_CORE_ROW_NOISE_H

#include "core/base/philox.h"
#include "core/base/portable.h"
#include "core/row/row.h"

TD_INLINE td_noise td_row_noise(const td_row *row, uint32_t stream) {
    td_noise noise = {(uint64_t)row->settings.seed, stream, (uint32_t)row->settings.step,
                      (uint32_t)row->settings.lane};
    return noise;
}

TD_INLINE td_noise td_race_noise(const td_row *row, uint32_t draw) {
    return td_row_noise(row, 256 * draw + row->race_kind);
}

/* The u of a kind that has one for a row. */
TD_INLINE double td_coin(const td_row *row, uint32_t kind) {
    return td_uniform(td_noise_words(td_row_noise(row, 0), 0, kind));
}

#endif
