/* DRY and the n-gram ban: which tokens would continue a run that the history already has. */
#ifndef TD_CORE_EDITS_REPEATS_H
#define TD_CORE_EDITS_REPEATS_H

#include "core/edits/history.h"
#include "core/edits/logit.h"
#include "core/edits/matches.h"
#include "core/edits/text.h"
#include "core/row/table.h"
#include "core/row/team.h"

/* Shares out each i of a text of n ids for which bit i + 1 of `repeats` is set. */
#define TD_EACH_REPEAT(i, repeats, n)                                                          \
    TD_SHARE (line_, td_count_lines(n))                                                        \
    TD_ROLLED_IN_TEAMS for (uint32_t rest_ = (repeats)[line_], i = 0;                          \
                            rest_ && ((i) = line_ * TD_LINE + td_lowest_bit(rest_) - 1, true); \
                            rest_ &= rest_ - 1)

/* The bits of a line that stand for the n ids. */
TD_INLINE uint32_t td_all_of_line(uint32_t line, uint32_t n) {
    return UINT32_MAX >> (TD_LINE - 1 - TD_MIN(n - line * TD_LINE, TD_LINE - 1)) &
           (line ? ~0u : ~1u);
}

/* How many ids come before the first breaker, or at least the longest run, if that is fewer. */
TD_INLINE uint32_t td_count_unbroken(const td_row *row, td_table breakers, uint32_t n) {
    const td_scratch *scratch = &row->scratch;
    uint32_t unbroken = 0;
    TD_EACH_REPEAT (i, scratch->repeats, n)
        unbroken = TD_MAX(unbroken, scratch->recent_runs[i + 1]);
    unbroken = (uint32_t)td_team_max(unbroken);
    TD_ROLLED_IN_TEAMS
    for (uint32_t i = td_member(); i < unbroken; i += td_members())
        unbroken = td_find_cell(breakers, scratch->recent_ids[i])->tag ? i : unbroken;
    return (uint32_t)~td_team_max(~(int64_t)unbroken);
}

TD_INLINE int64_t td_window_size(int64_t setting) {
    return setting > 0 ? setting : INT64_MAX;
}

/* Fills recent_ids, and returns how many. For TD_EACH_REPEAT, recent_runs[i + 1] belongs to
 * recent_ids[i]: it is TD_BANNED, or 1 more than the L that DRY penalises. That covers the worst
 * of each token. Ends with no sync. */
TD_NOINLINE uint32_t td_find_repeats(const td_row *row) {
    const td_settings *settings = &row->settings;
    const int64_t ngram = settings->no_repeat_ngram_size, allowed = settings->dry_allowed_length;
    const bool dry = settings->dry_multiplier != 0,
               breaks = dry && row->plan->dry_breakers.length > 0;
    uint32_t *ids = row->scratch.recent_ids, *runs = row->scratch.recent_runs;
    uint32_t *repeats = row->scratch.repeats;
    td_window windows[2];
    const int64_t for_ban = ngram > 0 ? td_window_size(settings->ngram_window) : 0;
    const int64_t for_dry = dry ? td_window_size(settings->dry_window) : 0;
    td_last_entries(row, TD_MAX(for_ban, for_dry), windows);
    const uint32_t n = td_list_text(windows, ids);
    if (ngram == 1 && for_ban >= n) { /* which needs no match */
        TD_SHARE (i, n)
            runs[i + 1] = TD_BANNED;
        TD_SHARE (line, td_count_lines(n))
            repeats[line] = td_all_of_line(line, n);
        return n;
    }
    td_team_sync();
    td_match_lengths(ids, n, runs, repeats);

    td_table breakers = {NULL, 0};
    if (breaks)
        breakers = td_index_list(row->scratch.breakers, row->dry_breakers,
                                 (uint32_t)row->plan->dry_breakers.length);
    const uint32_t unbroken = breaks ? td_count_unbroken(row, breakers, n) : n;
    const int64_t seen = TD_MIN(for_dry, n);
    TD_SHARE (line, td_count_lines(n)) {
        const uint32_t found = repeats[line];
        uint32_t counting = 0;
        TD_EACH_BIT (j, (dry && allowed <= 0) || ngram == 1 ? td_all_of_line(line, n) : found) {
            const uint32_t i = line * TD_LINE + (uint32_t)j - 1;
            const int64_t length = found >> j & 1 ? runs[i + 1] : 0;
            const int64_t run = TD_MIN(TD_MIN(length, seen - 1 - i), unbroken);
            const bool banned = i < for_ban && TD_MIN(length, for_ban - 1 - i) >= ngram - 1;
            if (banned ||
                (i < seen && run >= allowed && !(breaks && td_find_cell(breakers, ids[i])->tag))) {
                runs[i + 1] = banned ? TD_BANNED : (uint32_t)run + 1;
                counting |= UINT32_C(1) << j;
            }
        }
        repeats[line] = counting;
    }
    return n;
}

#endif
