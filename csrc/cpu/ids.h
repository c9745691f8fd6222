/* The race of a row with `ids`. Its columns share no arrival with their neighbours, but the ids of
 * a vocabulary fall into few groups, so a table of those groups' arrivals rules out most tokens. */
#ifndef TD_CPU_IDS_H
#define TD_CPU_IDS_H

#include "core/base/philox.h"
#include "core/draw/race.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/within.h"
#include "cpu/arrivals.h"
#include "cpu/isa.h"
#include "cpu/team.h"
#include "cpu/vectors.h"

#define TD_TIMETABLE_SERVES                                                         \
    (TD_F(GREEDY) | TD_FILTERS | TD_ORDERS | TD_TIE_RULES | TD_PATCHES | TD_MASKS | \
     TD_F(DENSE_BIAS) | TD_F(IDS) | TD_LOGPROBS | TD_F(MANY_DRAWS) | TD_DRAFTED | TD_SOURCES)

/* The first words of the outputs of groups 0 to `timed` - 1. It grows as it is asked for more. */
typedef struct td_timetable {
    td_generator generator;
    uint32_t *words;
    uint32_t stream, timed, room;
} td_timetable;

/* For a whole span of ids: their groups' first words, or 0, the earliest, for those past the table.
 */
TD_INLINE void td_look_up_ids(td_timetable *table, const char *ids, td_type type, int64_t stride,
                              uint32_t *words) {
    uint32_t groups[TD_SPAN], last = 0;
    const uint32_t room = table->room;
    for (int j = 0; j < TD_SPAN; j++)
        groups[j] = (uint32_t)td_load_bits(ids + j * stride, td_type_size(type)) / TD_GROUP;
#pragma omp simd reduction(max : last)
    for (int j = 0; j < TD_SPAN; j++) {
        const uint32_t group = groups[j], timed = group & -(uint32_t)(group < room);
        groups[j] = TD_MIN(group, room);
        last = TD_MAX(last, timed);
    }
    if (last >= table->timed) {
        const uint32_t start = table->timed;
        table->timed = (last / TD_GROUP + 1) * TD_GROUP;
        td_generate_series(&table->generator, (td_series){NULL, start, 1},
                           (td_series){NULL, table->stream, 0}, table->timed - start,
                           table->words + start, NULL);
    }
    TD_UNROLL
    for (int j = 0; j < TD_SPAN; j++)
        words[j] = table->words[groups[j]];
}

TD_NOINLINE bool td_race_by_timetable(td_row *row, td_range range, td_race race, td_entry *best) {
    const td_view ids = row->ids;
    if (!TD_ON(row, IDS) || !td_has_only(row, TD_TIMETABLE_SERVES))
        return false;
    const uint32_t queued = td_queue_reaching(row, range.lo);
    /* The table is to cost less than the tokens would. */
    const uint32_t room =
        (uint32_t)TD_MIN(td_timetable_places(row->plan) - TD_GROUP, (size_t)queued * TD_GROUP);
    td_timetable table = {
        .words = (uint32_t *)td_room(row), .stream = race.noise.stream, .room = room};
    td_start_generator(&table.generator, race.noise);
    table.words[room] = 0;
    td_entry entry = *best;
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        td_bits bits = td_ranks_within(row, g, span, range);
        if (td_count_ones(bits) > 4 && td_group_is_whole(row, g)) {
            uint32_t words[TD_SPAN];
            const char *first = td_item(&ids, g * TD_GROUP);
            if (ids.type == TD_INT32 && ids.stride == 4)
                td_look_up_ids(&table, first, TD_INT32, 4, words);
            else if (ids.type == TD_INT64 && ids.stride == 8)
                td_look_up_ids(&table, first, TD_INT64, 8, words);
            else
                td_look_up_ids(&table, first, ids.type, ids.stride, words);
            const float needed = (float)(entry.score * (1 / TD_MARGIN / TD_GROUP));
            td_bits hopeful = 0;
            TD_EACH_VEC (j)
                hopeful |=
                    (td_bits)td_vec_reach(td_rough_weights(race.scale, td_vec_load(span + j)),
                                          td_rough_uniform(td_ivec_load(words + j)) * needed)
                    << j;
            bits &= hopeful;
        }
        TD_EACH_BIT (j, bits)
            entry = td_enter_alone(row, entry, race, td_rank_at(row, g, span, j), td_slot(g, j));
    }
    if (table.timed)
        td_note_route(row, TD_ROUTE_timetable);
    *best = entry;
    return true;
}

#endif
