/* A sweep: a pass over many groups, in which a member's later spans travel while it works on one.
 *
 *     for (td_sweep sweep = td_start_sweep(row, queued); td_sweeps(&sweep);) {
 *         const uint32_t g = sweep.g;
 *         const float *span = td_next_span(row, &sweep, buffer);
 *
 * Members call these on their own. */
#ifndef TD_CORE_ROW_SWEEP_H
#define TD_CORE_ROW_SWEEP_H

#include "core/row/team.h"

#define TD_WHOLE_SLICE UINT32_MAX /* in the place of a number of queued groups */
#define TD_TURNS_AHEAD 3

typedef struct td_sweep {
    uint32_t g; /* the next group */
    uint32_t at, end;
    bool queued;
    td_reader reader;
} td_sweep;

TD_INLINE bool td_sweeps(const td_sweep *sweep) {
    return sweep->at < sweep->end;
}

TD_INLINE uint32_t td_group_at(const td_row *row, const td_sweep *sweep, uint32_t at) {
    return sweep->queued ? row->scratch.queue[TD_MIN(at, sweep->end - 1)] : at;
}

TD_INLINE void td_look_ahead(const td_row *row, const td_sweep *sweep, uint32_t turns) {
    const uint32_t at = sweep->at + turns * (td_members() / TD_PARTS);
    if (at < sweep->end && !TD_SOLO)
        td_expect_span(sweep->reader, td_group_at(row, sweep, at));
}

TD_INLINE td_sweep td_start_sweep(const td_row *row, uint32_t queued) {
    td_sweep sweep;
    sweep.reader = td_make_reader(row);
    sweep.queued = TD_SOLO || queued != TD_WHOLE_SLICE;
    sweep.at = (sweep.queued ? 0 : td_first_group(row)) + td_member() / TD_PARTS;
    sweep.end = sweep.queued ? queued : row->slice.end;
    sweep.g = td_sweeps(&sweep) ? td_group_at(row, &sweep, sweep.at) : 0;
    TD_ROLLED
    for (uint32_t turns = 1; turns < TD_TURNS_AHEAD; turns++)
        td_look_ahead(row, &sweep, turns);
    return sweep;
}

TD_INLINE const float *td_next_span(const td_row *row, td_sweep *sweep, float *buffer) {
    const uint32_t g = sweep->g;
    td_look_ahead(row, sweep, TD_TURNS_AHEAD);
    sweep->at += td_members() / TD_PARTS;
    sweep->g = td_group_at(row, sweep, sweep->at);
    return td_read_span_by(row, sweep->reader, g, buffer);
}

#endif
