/* The part of a row's history that the penalties see, and a walk through it. */
#ifndef TD_CORE_HISTORY_H
#define TD_CORE_HISTORY_H

#include "core/edits.h"
#include "core/open.h"

/* Entries of a list of ids. Those from `prompt_length` on count as occurrences. */
typedef struct td_window {
    td_view ids;
    uint32_t start, end;
    int64_t prompt_length;
} td_window;

TD_INLINE int64_t td_id_at(const td_view *ids, uint32_t position) {
    return td_load_integer(td_item(ids, position), ids->type);
}

/* The position of the n-th entry from the end that is not padding, or 0 if there are fewer. */
TD_APART uint32_t td_count_back(td_view history, uint32_t length, int64_t n) {
    for (uint32_t end = length; end > 0; end -= TD_MIN(end, td_members())) {
        int64_t position = (int64_t)end - 1 - td_member();
        bool real = position >= 0 && td_id_at(&history, (uint32_t)position) >= 0;
        double found = 0, later = td_team_scan(real, &found);
        if (found >= (double)n)
            return (uint32_t)td_team_max(real && later + 1 == (double)n ? position : 0);
        n -= (int64_t)found;
    }
    return 0;
}

TD_INLINE uint32_t td_history_length(const td_row *row) {
    return (uint32_t)TD_MIN(TD_MAX(row->settings.history_length, 0), row->plan->history.length);
}

TD_INLINE td_window td_penalty_window(const td_row *row) {
    const td_settings *settings = &row->settings;
    td_window window = {td_view_of(row, &row->plan->history), 0, 0, settings->prompt_length};
    if (td_penalties_are_on(settings))
        window.end = td_history_length(row);
    if (settings->penalty_window > 0 && settings->penalty_window < window.end)
        window.start = td_count_back(window.ids, window.end, settings->penalty_window);
    return window;
}

/* Runs `statement` with `id` and `at` for each entry, shared out among the team, with no sync. A
 * member loads TD_PARTS ids before it uses any, and int64 has a loop with no branch on the type. */
#define TD_WALK(window, statement)                           \
    do {                                                     \
        if ((window).ids.type == TD_INT64)                   \
            TD_WALK_AS(TD_INT64, window, statement)          \
        else                                                 \
            TD_WALK_AS((window).ids.type, window, statement) \
    } while (0)

#define TD_WALK_AS(type, window, statement)                                                      \
    for (uint32_t first_ = (window).start + td_member(); first_ < (window).end;                  \
         first_ += TD_PARTS * td_members()) {                                                    \
        int64_t ids_[TD_PARTS];                                                                  \
        TD_UNROLL for (int i_ = 0; i_ < TD_PARTS; i_++) ids_[i_] = td_load_integer(              \
            td_item(&(window).ids, TD_MIN(first_ + i_ * td_members(), (window).end - 1)), type); \
        TD_UNROLL for (int i_ = 0; i_ < TD_PARTS; i_++) {                                        \
            const uint32_t at = first_ + i_ * td_members();                                      \
            const int64_t id = ids_[i_];                                                         \
            if (at < (window).end)                                                               \
                statement;                                                                       \
        }                                                                                        \
    }

#endif
