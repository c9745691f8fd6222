/* A hash table from token ids to words, which a team may fill together. */
#ifndef TD_CORE_ROW_TABLE_H
#define TD_CORE_ROW_TABLE_H

#include "core/plan/sequences.h"
#include "core/row/span.h"
#include "core/row/team.h"

/* Where the search for an id starts; it goes on through the following cells. */
TD_INLINE uint32_t td_home(td_table table, uint32_t id) {
    return (uint32_t)(((uint64_t)(id * UINT32_C(0x9E3779B9)) * ((uint64_t)table.mask + 1)) >> 32);
}

TD_INLINE void td_clear_table(td_table table) {
    const td_cell empty = {0, 0};
    TD_ROLLED_IN_TEAMS
    for (uint64_t i = td_member(); i <= table.mask; i += td_members())
        table.cells[i] = empty;
    td_team_sync();
}

/* The next two are a member's own. */

/* The id's cell, or an empty one. */
TD_INLINE td_cell *td_find_cell(td_table table, uint32_t id) {
    uint32_t i = td_home(table, id);
    while (table.cells[i].tag != id + 1 && table.cells[i].tag != 0)
        i = (i + 1) & table.mask;
    return &table.cells[i];
}

/* The id's cell, which is made if there is none. */
TD_INLINE td_cell *td_claim_cell(td_table table, uint32_t id) {
    for (uint32_t i = td_home(table, id);; i = (i + 1) & table.mask) {
        uint32_t held = td_atomic_fill(&table.cells[i].tag, id + 1);
        if ((held == 0) | (held == id + 1))
            return &table.cells[i];
    }
}

/* Of the n ids of a list. */
TD_NOINLINE td_table td_index_list(td_cell *cells, td_view ids, uint32_t n) {
    const td_table table = {cells, (uint32_t)td_table_cells(n) - 1};
    td_clear_table(table);
    TD_SHARE (i, n) {
        const int64_t id = td_load_integer(td_item(&ids, i), ids.type);
        if (id >= 0)
            td_claim_cell(table, td_narrow_id(id));
    }
    td_team_sync();
    return table;
}

#endif
