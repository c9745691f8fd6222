/* DRY and the n-gram ban: which tokens would continue a run that the history already has. */
#ifndef TD_CORE_EDITS_REPEATS_H
#define TD_CORE_EDITS_REPEATS_H

#include "core/edits/history.h"
#include "core/edits/logit.h"
#include "core/row/span.h"
#include "core/row/table.h"
#include "core/row/team.h"

/* How many ids a member compares before the team takes a match over. */
#define TD_OWN_COMPARISONS (16 * TD_PARTS)

/* All that is past the last token id counts as one. */
TD_INLINE uint32_t td_narrow_id(int64_t id) {
    return (uint32_t)TD_MIN((uint64_t)id, (uint64_t)TD_MAX_TOKENS);
}

TD_INLINE uint32_t td_list_stretch(td_window window, td_type type, td_stretch stretch, uint32_t *to,
                                   uint32_t next) {
    TD_ROLLED_IN_TEAMS
    for (uint32_t i = stretch.start; i < stretch.end; i++) {
        const int64_t id = td_load_integer(td_item(&window.ids, window.end - 1 - i), type);
        if (id >= 0)
            to[next++] = td_narrow_id(id);
    }
    return next;
}

/* Writes a window's entries without padding, newest first, with no sync after. Returns how many. */
TD_NOINLINE uint32_t td_list_newest_first(td_window window, uint32_t *to) {
    const td_stretch stretch = td_my_stretch(window.end - window.start);
    uint32_t next = 0, total = 0;
    if (!TD_SOLO) {
        TD_ROLLED_IN_TEAMS
        for (uint32_t i = stretch.start; i < stretch.end; i++)
            next += td_id_at(&window.ids, window.end - 1 - i) >= 0;
        next = td_team_count(next, &total);
    }
    if (TD_SOLO && window.ids.type == TD_INT64)
        return td_list_stretch(window, TD_INT64, stretch, to, next);
    next = td_list_stretch(window, window.ids.type, stretch, to, next);
    return TD_SOLO ? next : total;
}

/* Where ids[at...] stops matching ids[0...], if `length` of them are known to match. */
TD_INLINE uint32_t td_end_of_match(const uint32_t *ids, uint32_t n, uint32_t at, uint32_t length) {
    for (;; length += td_members()) {
        const int64_t mine = length + td_member();
        const bool differs = at + mine >= n || ids[mine] != ids[at + mine];
        const int64_t first = ~td_team_max(differs ? ~mine : INT64_MIN);
        if (first != INT64_MAX)
            return at + (uint32_t)first;
    }
}

/* A member's own: extends a match of ids[at...] with ids[0...], to at most `longest`. */
TD_INLINE uint32_t td_extend_match(const uint32_t *ids, uint32_t n, uint32_t at, uint32_t length,
                                   uint32_t longest) {
    while (length < longest && at + length < n && ids[length] == ids[at + length])
        length++;
    return length;
}

/* Sets lengths[i], for i from 1 to n, to the number of ids from i on that equal those from 0 on.
 *
 * This is the Z algorithm, for a team. The match that reaches furthest, from `period` to `end`,
 * shows that the ids before `end` have that period, which settles the places inside it from earlier
 * ones. Each match that the team takes over moves `end` on, so the work is linear. */
TD_NOINLINE void td_match_lengths(const uint32_t *ids, uint32_t n, uint32_t *lengths) {
    uint32_t period = 1, end = 0;
    for (uint32_t start = 1; start <= n;) {
        const uint32_t i = start + td_member();
        uint32_t length = 0;
        bool open = i <= n;
        if (i < end) {
            const uint32_t earlier = i % period ? lengths[i % period] : n;
            length = TD_MIN(earlier, end - i);
            open = earlier == end - i;
        }
        if (open) {
            const uint32_t longest = length + TD_OWN_COMPARISONS;
            length = td_extend_match(ids, n, i, length, longest);
            open = length == longest;
        }
        if (i <= n)
            lengths[i] = length;
        if (!td_team_any(open)) {
            start += td_members();
            continue;
        }
        const int64_t first = ~td_team_max(open ? ~((int64_t)i << 32 | length) : INT64_MIN);
        period = (uint32_t)(first >> 32);
        end = td_end_of_match(ids, n, period, (uint32_t)first);
        start = period + 1;
        if (td_leads())
            lengths[period] = end - period;
        td_team_sync();
    }
}

TD_INLINE td_table td_index_breakers(const td_row *row) {
    const td_view breakers = row->dry_breakers;
    const uint32_t count = (uint32_t)row->plan->dry_breakers.length;
    const td_table table = {row->scratch.breakers, (uint32_t)td_table_cells(count) - 1};
    td_clear_table(table);
    TD_SHARE (i, count) {
        const int64_t id = td_id_at(&breakers, i);
        if (id >= 0)
            td_claim_cell(table, td_narrow_id(id));
    }
    td_team_sync();
    return table;
}

/* Fills recent_ids and recent_runs, and returns how many. runs[i + 1] belongs to ids[i]: it is
 * TD_BANNED, 1 more than the L that DRY penalises, or 0. Ends with no sync. */
TD_NOINLINE uint32_t td_find_repeats(const td_row *row) {
    const td_settings *settings = &row->settings;
    const int64_t ngram = settings->no_repeat_ngram_size;
    const bool dry = settings->dry_multiplier != 0;
    uint32_t *ids = row->scratch.recent_ids, *runs = row->scratch.recent_runs;
    td_window windows[2];
    td_last_entries(row, ngram > 0 ? 0 : settings->dry_window, windows);
    uint32_t n = windows[1].end ? td_list_newest_first(windows[1], ids) : 0;
    n += td_list_newest_first(windows[0], ids + n);
    if (!dry && ngram <= TD_OWN_COMPARISONS) { /* which needs no more of a match than that */
        td_team_sync();
        TD_SHARE (i, n) {
            const uint32_t needed = (uint32_t)ngram - 1;
            runs[i + 1] = td_extend_match(ids, n, i + 1, 0, needed) == needed ? TD_BANNED : 0;
        }
        return n;
    }
    const td_table breakers = td_index_breakers(row); /* which also syncs */
    td_match_lengths(ids, n, runs);

    const int64_t seen = !dry ? 0 : settings->dry_window > 0 ? TD_MIN(settings->dry_window, n) : n;
    int64_t unbroken = seen;
    TD_ROLLED_IN_TEAMS
    for (uint32_t i = td_member(); i < unbroken; i += td_members())
        unbroken = td_find_cell(breakers, ids[i])->tag ? i : unbroken;
    unbroken = ~td_team_max(~unbroken);
    TD_SHARE (i, n) {
        const int64_t length = runs[i + 1], run = TD_MIN(TD_MIN(length, seen - 1 - i), unbroken);
        const bool penalised =
            i < seen && run >= settings->dry_allowed_length && !td_find_cell(breakers, ids[i])->tag;
        runs[i + 1] = ngram > 0 && length >= ngram - 1 ? TD_BANNED
                      : penalised                      ? (uint32_t)run + 1
                                                       : 0;
    }
    return n;
}

#endif
