/* Token lists, skipped rows, distinct draws, verifying and scoring, with values worked by hand. */
#include "either.h"

#define BAN (-INFINITY)
#define LN2 0.69314718f

static td_call with_logits(int64_t rows, td_array logits) {
    td_call call = td_defaults();
    call.rows[0] = rows;
    call.logits = 1;
    call.input = logits;
    return call;
}

/* ---- Token lists ---- */

static td_call filtering(void) {
    td_call call = with_logits(2, for_all_rows(FLOATS(4, 4, 3, 2, 1)));
    call.history = INTS(4, 0, 1, 2, 0, -1, 3, 3, 2);
    call.filtered = FLOAT_ROOM(2, 4);
    return call;
}

CASE(no_bias_undoes_a_ban) {
    td_call call = filtering();
    call.banned = INTS(3, 0, 0, 9, -1, 3, 1);
    call.bias = for_all_rows(FLOATS(4, 50, 0, 0, 0));
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.filtered, BAN, 3, 2, 1, 54, BAN, 2, BAN);
}

CASE(penalties_spare_exempt_tokens_and_what_is_before_history_start) {
    td_call call = filtering();
    call.repetition_penalty.value = 2;
    call.exempt = for_all_rows(INTS(1, 0));
    call.history_start.rows = INTS(1, 2, 3);
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.filtered, 4, 3, 1, 1, 4, 3, 1, 1);
}

CASE(the_ngram_ban_sees_only_its_window) {
    td_call call = filtering();
    call.history = for_all_rows(call.history);
    call.no_repeat_ngram_size.value = 2;
    call.ngram_window.rows = INTS(1, 4, 3);
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.filtered, 4, BAN, 2, 1, 4, 3, 2, 1);
}

CASE(stop_tokens_are_banned_while_the_text_is_short) {
    td_call call = filtering();
    call.stop_tokens = for_all_rows(INTS(2, 0, 2));
    call.prompt_length.value = 1;
    call.min_tokens.rows = INTS(1, 3, 4);
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.filtered, 4, 3, 2, 1, BAN, 3, BAN, 1);
    call.banned = for_all_rows(INTS(2, 1, 3)); /* nothing else is left, so that ban is lifted */
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.filtered, 4, BAN, 2, BAN, 4, BAN, 2, BAN);
}

static td_call banning_sequences(void) {
    td_call call = filtering();
    const td_array ids = INTS(3, 2, 0, 1, -1, 2, 0, 3, -1, -1, -1, -1, -1);
    call.banned_sequences = (td_sequences){for_all_rows(ids), 4, 3 * sizeof(int32_t)};
    return call;
}

CASE(sequences_are_shared_or_for_each_row) {
    td_call call = banning_sequences();
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.filtered, 4, BAN, 2, BAN, BAN, 3, 2, BAN);
    call.banned_sequences.count = 2;
    call.banned_sequences.ids.row_stride[0] = 2 * call.banned_sequences.stride;
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.filtered, 4, BAN, 2, 1, 4, 3, 2, BAN);
}

CASE(refused_lists) {
    REFUSED(TD_BAD_TYPE, filtering, call.banned = FLOATS(1, 0, 0));
    REFUSED(TD_BAD_TYPE, filtering, call.exempt = packed(NULL, TD_INT32, 1, 4));
    REFUSED(TD_BAD_SHAPE, filtering, call.stop_tokens = INTS(TD_MAX_ITEMS + 1, 0));
    REFUSED(TD_BAD_TYPE, banning_sequences, call.banned_sequences.ids.type = TD_FLOAT32);
    REFUSED(TD_BAD_SHAPE, banning_sequences, call.banned_sequences.count = -1);
    REFUSED(TD_BAD_SHAPE, banning_sequences, call.banned_sequences.count = TD_MAX_ITEMS + 1);
    REFUSED(TD_BAD_COMBINATION, filtering, call.banned = call.history; call.history.type = TD_NONE;
            call.logits = 0);
}

/* ---- Skipped rows and distinct draws ---- */

static td_call drawing(void) {
    td_call call = with_logits(2, FLOATS(4, 0, 300, BAN, 100, 200, 0, 100, 300));
    call.tokens = LONG_ROOM(2, 4);
    return call;
}

CASE(a_skipped_row_is_not_read_and_keeps_its_step) {
    td_call call = with_logits(2, FLOATS(2, NAN, NAN, BAN, 1));
    call.tokens = LONG_ROOM(2, 1);
    call.logprob = FLOAT_ROOM(2, 1);
    call.support = LONG_ROOM(2, 1);
    call.step.rows = place(TD_INT64, 8, 1, LIST(int64_t, 5, 5));
    call.advance = TD_ADVANCE_GOOD_ROWS;
    call.skip.rows = BOOLS(1, 0);
    CHECK(run(call) == TD_OK);
    CHECK_LONGS(call.tokens, -1, 1);
    CHECK_FLOATS(call.logprob, 0, 0);
    CHECK_LONGS(call.support, 0, 1);
    CHECK_LONGS(call.step.rows, 5, 6);
    call.skip = (td_integer){.value = 1};
    CHECK(run(call) == TD_OK);
    CHECK_LONGS(call.tokens, -1, -1);
    CHECK_LONGS(call.step.rows, 5, 6);
}

CASE(distinct_draws_fill_up_with_no_token) {
    td_call call = drawing();
    CHECK(run(call) == TD_OK);
    CHECK_LONGS(call.tokens, 1, 1, 1, 1, 3, 3, 3, 3);
    call.distinct = 1;
    CHECK(run(call) == TD_OK);
    CHECK_LONGS(call.tokens, 1, 3, 0, -1, 3, 0, 2, 1);
}

CASE(refused_draws) {
    REFUSED(TD_BAD_TYPE, drawing, call.skip.rows = INTS(1, 0, 1));
    REFUSED(TD_BAD_COMBINATION, drawing, call.distinct = 1;
            call.tokens.length = TD_MAX_DISTINCT + 1);
}

/* ---- Verifying ---- */

/* One row for each sequence, which all its positions share. */
static td_array by_sequence(td_array array) {
    array.row_stride[1] = array.row_stride[0];
    return for_all_rows(array);
}

static td_array by_position(td_array array, int64_t positions) {
    array.row_stride[1] = positions * array.row_stride[0];
    return array;
}

/* Two sequences of two drafts. The target is all but sure of 0, 1 and 2 in turn. */
static td_call verifying(void) {
    td_call call = with_logits(3, FLOATS(3, 99, 0, 0, 0, 99, 0, 0, 0, 99));
    call.rows[1] = 2;
    call.drafts = by_sequence(INTS(2, 0, 1, 0, 2));
    call.tokens = by_position(LONG_ROOM(6, 1), 3);
    call.emitted = by_sequence(LONG_ROOM(2, 1));
    return call;
}

CASE(drafts_are_accepted_up_to_the_first_that_differs) {
    td_call call = verifying();
    call.step.rows = by_sequence(place(TD_INT64, 8, 1, LIST(int64_t, 10, 20)));
    call.advance = TD_ADVANCE_GOOD_ROWS;
    CHECK(run(call) == TD_OK);
    CHECK_LONGS(call.tokens, 0, 1, 2, 0, 1, -1);
    CHECK_LONGS(call.emitted, 3, 2);
    CHECK_LONGS(call.step.rows, 13, 22);
}

CASE(a_sequence_ends_at_a_stop_token) {
    td_call call = verifying();
    call.stop_tokens = by_sequence(INTS(1, 1, 0));
    call.logprob = by_position(FLOAT_ROOM(6, 1), 3);
    call.support = by_position(LONG_ROOM(6, 1), 3);
    CHECK(run(call) == TD_OK);
    CHECK_LONGS(call.tokens, 0, 1, -1, 0, -1, -1);
    CHECK_LONGS(call.emitted, 2, 1);
    CHECK_FLOATS(call.logprob, 0, 0, 0, 0, 0, 0);
    CHECK_LONGS(call.support, 3, 3, 0, 3, 0, 0);
}

/* A kept token is accepted where the drafter gave it no chance, as in a column that it lacks. */
CASE(a_narrower_drafter) {
    td_call call = verifying();
    call.draft_probs = by_position(FLOATS(2, 1, 0, 0, 1, 1, 0, 1, 1), 2);
    CHECK(run(call) == TD_OK);
    CHECK_LONGS(call.tokens, 0, 1, 2, 0, 2, 2);
    CHECK_LONGS(call.emitted, 3, 3);
}

CASE(a_bad_draft_row_spoils_its_sequence_alone) {
    td_call call = verifying();
    const td_array faults = LONG_ROOM(6, sizeof(td_fault) / 8);
    call.faults = faults.data;
    call.draft_probs = by_position(FLOATS(2, 1, 0, 0, 1, 1, 0, 1, -2), 2);
    CHECK(run(call) == TD_BAD_ROW);
    CHECK_LONGS(call.tokens, 0, 1, 2, -1, -1, -1);
    CHECK_LONGS(call.emitted, 3, 0);
    td_fault fault;
    memcpy(&fault, (td_fault *)home_of(&faults) + 4, sizeof fault);
    CHECK(fault.cause == TD_CAUSE_DRAFT && fault.where == 1 && fault.value == -2);
}

CASE(refused_drafts) {
    REFUSED(TD_BAD_COMBINATION, verifying, call.emitted.type = TD_NONE);
    REFUSED(TD_BAD_COMBINATION, verifying, call.drafts.type = TD_NONE);
    REFUSED(TD_BAD_COMBINATION, verifying, call.tokens.length = 2);
    REFUSED(TD_BAD_COMBINATION, verifying, call.logits = 0);
    REFUSED(TD_BAD_COMBINATION, drawing, call.draft_probs = call.input);
    REFUSED(TD_BAD_SHAPE, verifying, call.drafts.length = 1);
    REFUSED(TD_BAD_SHAPE, verifying, call.draft_probs = call.input; call.draft_probs.length++);
    REFUSED(TD_BAD_TYPE, verifying, call.emitted.type = TD_INT32);
    REFUSED(TD_BAD_TYPE, verifying, call.emitted.row_stride[1] = 0);
    REFUSED(TD_BAD_TYPE, verifying, call.drafts.row_stride[0] = 4);
    REFUSED(TD_BAD_TYPE, verifying, call.banned = INTS(1, 0, 1, 2));
    REFUSED(TD_BAD_TYPE, verifying, call.top_k.rows = INTS(1, 1, 2, 3));
}

/* ---- Scoring ---- */

/* Chances of 1/8, 1/2, 1/4 and 1/8; then a row of padding. */
static td_call with_scored(td_array scored) {
    td_call call = with_logits(2, FLOATS(4, 0, 2 * LN2, LN2, 0, NAN, NAN, NAN, NAN));
    call.scored = scored;
    return call;
}

static td_call scoring(void) {
    td_call call = with_scored(INTS(3, 2, 3, 7, -1, -100, -1));
    call.logprob = FLOAT_ROOM(2, 3);
    return call;
}

static td_call differentiating(void) {
    td_call call = with_scored(INTS(1, 1, -100));
    call.logprob_grad = FLOATS(1, 8, NAN);
    call.gradient = FLOAT_ROOM(2, 4);
    return call;
}

CASE(scores_with_and_without_the_rest) {
    td_call call = scoring();
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.logprob, -2 * LN2, -3 * LN2, -INFINITY, 0, 0, 0);
    call.rank = LONG_ROOM(2, 3);
    call.support = LONG_ROOM(2, 1);
    call.entropy = FLOAT_ROOM(2, 1);
    call.top_k.value = 2;
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.logprob, -logf(3), -INFINITY, -INFINITY, 0, 0, 0);
    CHECK_LONGS(call.rank, 2, 4, 0, 0, 0, 0);
    CHECK_LONGS(call.support, 2, 0);
    CHECK_FLOATS(call.entropy, logf(3) - 2 * LN2 / 3, 0);
    call.logprobs_of = TD_OF_UNFILTERED;
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.entropy, 1.75f * LN2, 0);
}

CASE(a_given_token_can_be_kept) {
    td_call call = with_scored(INTS(1, 3, -1));
    call.logprob = FLOAT_ROOM(2, 1);
    call.top_k.value = call.keep_given = 1;
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.logprob, -logf(5), 0);
}

CASE(a_gradient_has_a_part_for_each_upstream) {
    td_call call = differentiating();
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.gradient, -1, 4, -2, -1, 0, 0, 0, 0);
    call.entropy_grad = FLOATS(1, 1 / LN2, NAN);
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.gradient, -27.0f / 32, 29.0f / 8, -31.0f / 16, -27.0f / 32, 0, 0, 0, 0);
    call.logprob_grad.type = call.entropy_grad.type = TD_NONE;
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.gradient, 0, 0, 0, 0, 0, 0, 0, 0);
}

CASE(a_gradient_has_any_float_type) {
    td_call call = differentiating();
    call.gradient = place(TD_BFLOAT16, 2, 4, NULL, 16);
    CHECK(run(call) == TD_OK);
    CHECK(!memcmp(home_of(&call.gradient), LIST(uint16_t, 0xbf80, 0x4080, 0xc000, 0xbf80)));
}

CASE(a_bad_row_scores_nan_and_has_no_gradient) {
    td_call forward = scoring(), backward = differentiating();
    forward.scored = INTS(3, 1, 1, 1, 0, -1, 9);
    backward.scored = INTS(1, 1, 0);
    CHECK(run(forward) == TD_BAD_ROW && run(backward) == TD_BAD_ROW);
    CHECK_FLOATS(forward.logprob, -LN2, -LN2, -LN2, NAN, 0, NAN);
    CHECK_FLOATS(backward.gradient, -1, 4, -2, -1, 0, 0, 0, 0);
}

CASE(a_skipped_row_scores_as_padding) {
    td_call call = scoring();
    call.scored = INTS(3, 1, 1, 1, 0, -1, 9);
    call.skip.rows = BOOLS(0, 1);
    CHECK(run(call) == TD_OK);
    CHECK_FLOATS(call.logprob, -LN2, -LN2, -LN2, 0, 0, 0);
}

CASE(refused_scores) {
    REFUSED(TD_BAD_COMBINATION, scoring, call.logits = 0);
    REFUSED(TD_BAD_COMBINATION, scoring, call.tokens = LONG_ROOM(2, 3));
    REFUSED(TD_BAD_COMBINATION, scoring, call.filtered = FLOAT_ROOM(2, 4));
    REFUSED(TD_BAD_COMBINATION, scoring, call.logprob.type = TD_NONE);
    REFUSED(TD_BAD_COMBINATION, scoring, call.gradient = FLOAT_ROOM(2, 4));
    REFUSED(TD_BAD_COMBINATION, scoring, call.entropy_grad = FLOATS(1, 0, 0));
    REFUSED(TD_BAD_COMBINATION, scoring, call.keep_given = 1);
    REFUSED(TD_BAD_COMBINATION, scoring, call.step.rows = INTS(1, 0, 0);
            call.advance = TD_ADVANCE_GOOD_ROWS);
    REFUSED(TD_BAD_COMBINATION, differentiating, call.rank = LONG_ROOM(2, 1));
    REFUSED(TD_BAD_COMBINATION, differentiating, call.entropy = FLOAT_ROOM(2, 1));
    REFUSED(TD_BAD_COMBINATION, drawing, call.gradient = FLOAT_ROOM(2, 4));
    REFUSED(TD_BAD_SHAPE, scoring, call.logprob.length = 2);
    REFUSED(TD_BAD_SHAPE, scoring, call.rank = LONG_ROOM(2, 1));
    REFUSED(TD_BAD_SHAPE, differentiating, call.logprob_grad.length = 2);
    REFUSED(TD_BAD_SHAPE, differentiating, call.gradient.length = 3);
    REFUSED(TD_BAD_TYPE, scoring, call.scored.type = TD_FLOAT32);
    REFUSED(TD_BAD_TYPE, scoring, call.rank = INTS(3, 0, 0, 0, 0, 0, 0));
    REFUSED(TD_BAD_TYPE, differentiating, call.gradient.type = TD_INT32);
    REFUSED(TD_BAD_TYPE, differentiating, call.gradient.row_stride[0] = 0);
}
