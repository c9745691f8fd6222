/* Finding the tokens that a call scores. A row that is scored has one team. */
#ifndef TD_CORE_OUTPUT_SCORED_H
#define TD_CORE_OUTPUT_SCORED_H

#include "core/edits/history.h"
#include "core/edits/patches.h"
#include "core/row/span.h"
#include "core/row/team.h"

/* The tokens of a distribution: those that reach `lo`, and one that keep_given may have added. */
typedef struct td_membership {
    td_table columns; /* of the row's `ids` */
    td_rank lo, added;
} td_membership;

/* Once for a row: twins must stay as its patches have them. */
TD_INLINE td_table td_columns_of_ids(td_row *row) {
    const td_table none = {NULL, 0};
    if (!TD_ON(row, IDS))
        return none;
    return td_reads_through(row, TD_PATCHES) ? td_table_of_ids(row) : td_index_ids(row);
}

/* Each of the first m tokens goes to TD_PARTS members. */
#define TD_EACH_SCORED(j, m)                                                \
    TD_ROLLED_IN_TEAMS for (uint32_t j = td_member() / TD_PARTS; (j) < (m); \
                            (j) += td_members() / TD_PARTS)

typedef struct td_scored {
    bool mine; /* of those members, this is the one that can read it, and knows the rest */
    bool padding;
    uint32_t slot;
    td_rank rank; /* TD_NO_RANK unless it is a candidate */
} td_scored;

/* A member's own. */
TD_NOINLINE td_scored td_find_scored(const td_row *row, td_table columns, uint32_t j) {
    td_patcher finder = td_make_patcher(row, false);
    finder.columns = columns;
    const int64_t id = td_id_at(&row->scored, j);
    const uint32_t slot = id < 0 ? TD_NO_SLOT : td_slot_named(&finder, id);
    td_scored token = {slot % TD_GROUP / TD_SPAN == td_member() % TD_PARTS, id < 0, slot,
                       TD_NO_RANK};
    if (token.mine && slot != TD_NO_SLOT) {
        float buffer[TD_SPAN];
        const float x = td_pick(td_read_span(row, slot / TD_GROUP, buffer), (int)(slot % TD_SPAN));
        token.rank = x > -INFINITY ? td_rank_of(x, (uint32_t)id, row->flip) : TD_NO_RANK;
    }
    return token;
}

/* The same, with TD_NO_RANK for a token outside the distribution. */
TD_INLINE td_scored td_find_member(const td_row *row, td_membership members, uint32_t j) {
    td_scored token = td_find_scored(row, members.columns, j);
    token.rank = members.added != TD_NO_RANK ? members.added
                 : token.rank >= members.lo  ? token.rank
                                             : TD_NO_RANK;
    return token;
}

/* One token's rank, for the whole team. */
TD_INLINE td_rank td_rank_of_scored(const td_row *row, td_table columns, uint32_t j) {
    return td_team_max(td_member() < TD_PARTS ? td_find_scored(row, columns, j).rank : TD_NO_RANK);
}

#endif
