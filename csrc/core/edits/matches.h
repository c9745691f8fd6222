/* How far a text matches its own start, from each place on: the Z algorithm, for a team.
 *
 * Only places that hold the text's first id are looked at, and a member takes a line of them. A
 * match from `period` to `end` shows that the ids before `end` have that period, which settles the
 * places inside it from earlier ones. The team takes a long match over, and each time moves `end`
 * on for all, so the work is linear. */
#ifndef TD_CORE_EDITS_MATCHES_H
#define TD_CORE_EDITS_MATCHES_H

#include "core/edits/history.h"
#include "core/edits/text.h"
#include "core/row/team.h"

/* How many ids a member compares before the team takes a match over. */
#define TD_OWN_COMPARISONS (TD_SOLO ? UINT32_MAX : 64)

/* A member's progress. */
typedef struct td_matcher {
    const uint32_t *ids;
    uint32_t *lengths;
    uint32_t period, end; /* of the match that reaches furthest, of those that it knows */
    uint32_t line;        /* its first place */
    uint32_t open;        /* a bit for each place there that is yet to settle */
    uint32_t known;       /* how many ids are known to match from the first of those */
    uint32_t found;       /* a bit for each place whose match was found by comparing */
} td_matcher;

/* Where ids[at...] stops matching ids[0...], if `length` of them are known to match. */
TD_INLINE uint32_t td_end_of_match(const uint32_t *ids, uint32_t n, uint32_t at, uint32_t length) {
    for (;; length += TD_DEEP * td_members()) {
        uint32_t first = UINT32_MAX;
        TD_UNROLL
        for (int i = TD_DEEP - 1; i >= 0; i--) {
            const uint32_t mine = TD_MIN(length + i * td_members() + td_member(), n - at);
            first = ids[mine] != ids[at + mine] ? mine : first;
        }
        first = (uint32_t)~td_team_max(~(int64_t)first);
        if (first != UINT32_MAX)
            return at + first;
    }
}

/* The next four are a member's own. */

TD_INLINE uint32_t td_places_of_first(const uint32_t *ids, uint32_t number) {
    const td_line line = td_line_at(ids, number);
    const uint32_t first = ids[0];
    uint32_t places = 0;
    for (int j = 0; j < TD_LINE; j++)
        places |= (uint32_t)(line.ids[j] == first) << j;
    return places;
}

TD_INLINE uint32_t td_open_place(const td_matcher *my) {
    return my->line + td_lowest_bit(my->open);
}

TD_INLINE void td_close_place(td_matcher *my, uint32_t length, bool found) {
    my->lengths[td_open_place(my)] = length;
    my->found |= found ? my->open & -my->open : 0;
    my->open &= my->open - 1;
    my->known = 0;
}

/* Settles its places in turn, up to one whose match is too long. */
TD_INLINE void td_settle_places(td_matcher *my) {
    while (my->open) {
        const uint32_t at = td_open_place(my), inside = my->end - TD_MIN(at, my->end);
        if (inside) {
            const uint32_t earlier = at % my->period ? my->lengths[at % my->period] : UINT32_MAX;
            if (earlier != inside) {
                td_close_place(my, TD_MIN(earlier, inside), false);
                continue;
            }
        }
        uint32_t length = TD_MAX(TD_MAX(my->known, inside), 1);
        while (length - inside < TD_OWN_COMPARISONS && my->ids[length] == my->ids[at + length])
            length++;
        my->known = length;
        if (length - inside >= TD_OWN_COMPARISONS)
            return;
        my->period = at;
        my->end = at + length;
        td_close_place(my, length, true);
    }
}

/* Takes over the first of the matches that members have stopped at. */
TD_INLINE void td_settle_together(td_matcher *my, uint32_t n) {
    const int64_t mine = my->open ? (int64_t)td_open_place(my) << 32 | my->known : INT64_MAX;
    const int64_t first = ~td_team_max(~mine);
    const uint32_t at = (uint32_t)(first >> 32);
    const uint32_t end = td_end_of_match(my->ids, n, at, (uint32_t)first);
    if (mine == first)
        td_close_place(my, end - at, true);
    if (end > my->end) {
        my->period = at;
        my->end = end;
    }
    td_team_sync(); /* its length is there */
}

/* For each place past 0 that holds ids[0], sets `lengths` to the number of ids from there on that
 * equal those from 0 on. `found` gets a word for each line. Any such place that has no bit there
 * follows the same id as an earlier one that has, and matches no further. */
TD_NOINLINE void td_match_lengths(const uint32_t *ids, uint32_t n, uint32_t *lengths,
                                  uint32_t *found) {
    const uint32_t lines = td_count_lines(n);
    td_matcher my = {ids, lengths, 1, 0, 0, 0, 0, 0};
    /* A member's own matches refer to the first line, so that has a turn to itself. */
    for (uint32_t first = 0, last = 0; first < lines; first = last + 1, last += td_members()) {
        const uint32_t line = first + td_member();
        const bool has_line = line <= last && line < lines;
        my.line = line * TD_LINE;
        my.open = has_line ? td_places_of_first(ids, line) & (line ? ~0u : ~1u) : 0;
        my.found = 0;
        for (td_settle_places(&my); td_team_any(my.open); td_settle_places(&my))
            td_settle_together(&my, n);
        if (has_line)
            found[line] = my.found;
    }
    td_team_sync();
}

#endif
