/* The check of a row's `ids`. */
#ifndef TD_CORE_SUMMARY_IDS_H
#define TD_CORE_SUMMARY_IDS_H

#include "core/row/span.h"
#include "core/row/team.h"

#define TD_IDS_AT_ONCE (TD_SOLO ? 1 : 16)

/* A member's own: the greatest of its entries, as unsigned. With `type` and `stride` constants, the
 * loop vectorises, and its loads do not wait for one another. */
TD_INLINE uint64_t td_greatest_id(const char *ids, td_type type, int64_t stride, size_t at_once,
                                  td_stretch columns) {
#if TD_SOLO /* in halves, since few vector units compare whole ones */
    if (type == TD_INT32 || type == TD_INT64) {
        uint32_t low = 0, high = 0;
        for (size_t column = columns.start; column < columns.end; column++) {
            const uint64_t id = td_load_bits(ids + (int64_t)column * stride, td_type_size(type));
            low = TD_MAX(low, (uint32_t)id);
            high |= (uint32_t)(id >> 32);
        }
        return (uint64_t)high << 32 | low;
    }
#endif
    uint64_t greatest = 0;
    TD_ROLLED_IN_TEAMS
    for (size_t first = columns.start + td_member(); first < columns.end;
         first += at_once * td_members()) {
        TD_UNROLL
        for (size_t i = 0; i < at_once; i++) {
            const size_t column =
                i ? TD_MIN((uint32_t)(first + i * td_members()), columns.end - 1) : first;
            const uint64_t id = (uint64_t)td_load_integer(ids + (int64_t)column * stride, type);
            greatest = TD_MAX(greatest, id);
        }
    }
    return greatest;
}

/* An entry that is no token id spoils its row, as NaN does. A team's own. */
TD_NOINLINE void td_check_ids(td_row *row) {
    const td_view ids = row->ids;
    const td_stretch columns = td_sliced_columns(row);
    const uint64_t greatest = ids.type == TD_INT32 && ids.stride == 4
                                  ? td_greatest_id(ids.data, TD_INT32, 4, TD_IDS_AT_ONCE, columns)
                              : ids.type == TD_INT64 && ids.stride == 8
                                  ? td_greatest_id(ids.data, TD_INT64, 8, TD_IDS_AT_ONCE, columns)
                                  : td_greatest_id(ids.data, ids.type, ids.stride, 1, columns);
    const int64_t most = td_team_max((int64_t)TD_MIN(greatest, row->id_limit));
    if (td_leads()) {
        row->greatest_id = (uint32_t)most;
        if (most == row->id_limit)
            row->scratch.max[td_first_group(row)] = INFINITY;
    }
    td_team_sync();
}

#endif
