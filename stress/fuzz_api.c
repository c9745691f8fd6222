/* libFuzzer's target for the C API. The input chooses a call's sizes, types, strides, settings and
 * values. Every array has exactly the memory that it states, so that ASan sees any stray access,
 * but for results, which have guard bytes around them and between their items.
 *
 * The call runs on each instruction set and on the exact route. All must find the same rows bad.
 * Unless it has extreme numbers, which can put a comparison within 2^-40, all must also agree on
 * every token. In another floating-point mode, every bit of every result must be the same. */
#include <stdio.h>
#include <stdlib.h>

#include "../tests/c/float_modes.h"
#include "core/plan/plan.h"

#define MOST_BLOCKS 96
#define GUARD_BYTES 256
#define MOST_VALUES 20000 /* in a call's input, to keep the runs short */
#define PICK(list) ((list)[below(sizeof(list) / sizeof *(list))])
#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

/* ---- Choices: the shape of a call from the input's bytes, and bulk values from a generator ----
 */

static const uint8_t *next_byte, *last_byte;
static uint64_t state;
static bool extreme;

static uint64_t random_bits(void) {
    state += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t z = (state ^ state >> 31) * UINT64_C(0xd6e8feb86659fd93);
    z = (z ^ z >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return z ^ z >> 32;
}

static double uniform(void) {
    return (double)(random_bits() >> 11) * 0x1p-53;
}

static uint32_t below(size_t limit) {
    uint32_t bits = 0;
    for (size_t reach = 1; reach < limit; reach <<= 8)
        bits = bits << 8 | (next_byte < last_byte ? *next_byte++ : (uint8_t)random_bits());
    return (uint32_t)(bits % limit);
}

static bool one_in(uint32_t n) {
    return below(n) == n - 1;
}

static double extreme_number(void) {
    static const double numbers[] = {0,      1,      1e-45,  1e-38,      1e-20,      1 - 0x1p-24,
                                     1e20,   3.4e38, 1e300,  0x1p31 - 1, 0x1p31,     0x1p32 - 1,
                                     0x1p32, 0x1p62, 0x1p24, INFINITY,   0x1p32 - 2, NAN};
    const double number = numbers[random_bits() % (sizeof numbers / sizeof *numbers)];
    return random_bits() % 4 ? number : -number;
}

static int64_t whole(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : x > 0 ? INT64_MAX : INT64_MIN;
}

/* ---- Arrays ---- */

static char *blocks[MOST_BLOCKS];
static int block_count;
static td_call call;
static td_extras extras;
static bool verifies;

static void *allocate(size_t bytes) {
    REQUIRE(block_count < MOST_BLOCKS);
    return blocks[block_count++] = memset(malloc(bytes), 0xff, bytes);
}

typedef struct result {
    td_array array;
    char *block;
    size_t bytes;
} result;

static result results[MOST_BLOCKS];
static int result_count;

typedef enum role { READ, READ_BY_SEQUENCE, WRITTEN, WRITTEN_BY_SEQUENCE, WRITTEN_ALIGNED } role;

static td_array make_array(td_type type, int64_t length, role use) {
    const bool by_sequence = verifies && (use == READ_BY_SEQUENCE || use == WRITTEN_BY_SEQUENCE);
    const bool odd = use != WRITTEN_ALIGNED && one_in(4);
    td_array array = {.type = type, .length = length};
    const int64_t guard = use >= WRITTEN ? GUARD_BYTES : 0, skew = guard + (odd ? below(8) : 0);
    int64_t start = skew, span = td_type_size(type);
    for (int axis = -1; axis < TD_ROW_AXES; axis++) {
        int64_t *stride = axis < 0 ? &array.item_stride : &array.row_stride[axis];
        const int64_t steps = TD_MAX((axis < 0 ? length : call.rows[axis]) - 1, 0);
        if ((axis == 0 && by_sequence) || (use < WRITTEN && one_in(axis < 0 ? 32 : 8)))
            continue;
        *stride = span + (odd ? below(3) * below(5) : 0);
        span += *stride * steps;
        if (odd && one_in(3)) {
            start += *stride * steps;
            *stride = -*stride;
        }
    }
    array.data = (char *)allocate((size_t)(skew + span + guard)) + start;
    if (length == 0)
        array.data = blocks[block_count - 1] + skew + span;
    if (guard)
        results[result_count++] =
            (result){array, blocks[block_count - 1], (size_t)(skew + span + guard)};
    return array;
}

static int64_t row_count(void) {
    return call.rows[0] * call.rows[1] * call.rows[2];
}

static char *item(const td_array *array, int64_t row, int64_t i) {
    const uint32_t index[] = {row % call.rows[0], row / call.rows[0] % call.rows[1],
                              row / call.rows[0] / call.rows[1]};
    return td_array_item(array, index, (uint32_t)i);
}

static uint64_t half_bits(float x) {
    const uint32_t bits = td_float_bits(fabsf(x) * 0x1p-112f) >> 13;
    const uint32_t size = isnan(x) ? 0x7e00 : isinf(x) ? 0x7c00 : TD_MIN(bits, 0x7bff);
    return size | (signbit(x) ? 0x8000 : 0);
}

static void put(const td_array *array, int64_t row, int64_t i, double x) {
    const uint64_t bits = array->type == TD_FLOAT64    ? td_double_bits(x)
                          : array->type == TD_FLOAT32  ? td_float_bits((float)x)
                          : array->type == TD_BFLOAT16 ? td_float_bits((float)x) >> 16
                          : array->type == TD_FLOAT16  ? half_bits((float)x)
                                                       : (uint64_t)whole(x);
    memcpy(item(array, row, i), &bits, (size_t)td_type_size(array->type));
}

/* The head of a for loop over item i of each row. */
#define EACH_ITEM(array)                \
    int64_t row = 0, i = 0;             \
    (array).length &&row < row_count(); \
    i = (i + 1) % (array).length, row += i == 0

static td_array make_numbers(td_type type, int64_t length, role use, double low, double high) {
    const td_array array = make_array(type, length, use);
    const uint32_t rarity = extreme && one_in(3) ? 1u << below(12) : 0;
    for (EACH_ITEM(array)) {
        const double x = low + (high - low) * uniform();
        put(&array, row, i, rarity && random_bits() % rarity == 0 ? extreme_number() : x);
    }
    return array;
}

static td_type any_float(void) {
    return (td_type)(TD_FLOAT16 + below(4));
}

static td_type any_integer(void) {
    return one_in(4) ? (td_type)(TD_INT8 + below(8)) : one_in(2) ? TD_INT32 : TD_INT64;
}

static td_array make_values(int64_t columns, bool logits) {
    static const double spreads[] = {3, 0, 1e-5, 0.3, 10, 80}, levels[] = {0, 0, 1, 8};
    static const double banned[] = {0, 0, 0.5, 0.99};
    const td_array array = make_array(any_float(), columns, READ);
    const double spread = PICK(spreads), level = PICK(levels), bans = PICK(banned);
    const uint32_t rarity = extreme ? 1u << below(16) : 0, slope = below(8);
    for (EACH_ITEM(array)) {
        const double place = (i + 1.0) / (columns + 1.0);
        double x = spread * (slope == 7 ? place : slope == 6 ? -place : -log1p(-uniform()) / 2);
        x = uniform() < bans ? -INFINITY : level ? round(x * level) / level : x;
        x = logits ? x : exp(TD_MIN(x, 80) - spread);
        put(&array, row, i, rarity && random_bits() % rarity == 0 ? extreme_number() : x);
    }
    return array;
}

/* Distinct, since which of two equal ids counts is left open, unless the call is extreme. */
static td_array make_ids(int64_t length, role use, int64_t first) {
    static const int64_t gaps[] = {1, 1, 3, 64, 4099};
    if (extreme && one_in(2))
        return make_numbers(any_integer(), length, use, first, first + 2.0 * length);
    td_array array = make_array(one_in(2) ? TD_INT32 : TD_INT64, length, use);
    const int64_t gap = PICK(gaps), shuffle = one_in(2) ? 1 : 1000003;
    extreme |= array.item_stride == 0;
    for (EACH_ITEM(array))
        put(&array, row, i, (double)(first + (i * shuffle + row) % length * gap));
    return array;
}

/* ---- A call ---- */

static int64_t any_length(int64_t most) {
    static const int64_t limits[] = {8,   8,   70,   130,  130,  130,
                                     700, 700, 2200, 2200, 5000, MOST_VALUES};
    const int64_t limit = PICK(limits);
    return below((size_t)TD_MIN(limit, most) + 1);
}

static void set_real(td_real *setting, uint32_t rarity, double low, double high) {
    if (!one_in(rarity))
        return;
    setting->value = extreme && one_in(4) ? extreme_number() : low + (high - low) * uniform();
    if (one_in(3))
        setting->rows = make_numbers(any_float(), 1, READ_BY_SEQUENCE, low, high);
}

static void set_integer(td_integer *setting, uint32_t rarity, int64_t low, int64_t high) {
    if (!one_in(rarity))
        return;
    setting->value = extreme && one_in(4) ? whole(extreme_number()) : low + any_length(high - low);
    if (one_in(3))
        setting->rows = make_numbers(extreme && one_in(8) ? any_float() : any_integer(), 1,
                                     READ_BY_SEQUENCE, (double)low, (double)high);
}

/* Tokens of the first so many kinds, and padding. */
static td_array make_list(int64_t length, double kinds) {
    const double first = (double)call.vocab_offset;
    return make_numbers(any_integer(), length, READ_BY_SEQUENCE, first - 1.2, first + kinds);
}

static void set_list(td_array *list, uint32_t rarity, int64_t columns) {
    if (!one_in(rarity))
        return;
    const int64_t length = any_length(MOST_VALUES / 8);
    *list = make_list(length, 1.0 + any_length(columns + 3));
}

static td_sequences make_sequences(double kinds) {
    const int64_t length = below(6), count = any_length(300);
    td_sequences sequences = {make_list(count * length, kinds), count, 0};
    sequences.ids.length = length;
    sequences.stride = length * sequences.ids.item_stride;
    return sequences;
}

static void choose_filters(int64_t columns) {
    set_integer(&call.top_k, 2, 0, columns + 1);
    set_integer(&call.min_keep, 6, 1, columns + 1);
    set_real(&call.top_p, 2, 0, 1.05);
    set_real(&call.min_p, 4, -0.01, 0.3);
    set_real(&call.top_n_sigma, 8, 0, 4);
    set_real(&call.top_h, 8, 0, 1);
    set_real(&call.typical_p, 6, 0, 1.05);
    set_real(&call.epsilon_cutoff, 8, 0, 3.0 / columns);
    set_real(&call.eta_cutoff, 8, 0, 3.0 / columns);
    set_real(&call.xtc_probability, 8, 0, 1.5);
    set_real(&call.xtc_threshold, 2, 0, 10.0 / columns);
    set_list(&call.exempt, 3, columns);
    call.order = (td_order)below(4);
    call.ties = (td_ties)below(3);
}

static void choose_edits(int64_t columns) {
    const double first = (double)call.vocab_offset, kinds = 1.0 + any_length(columns + 3);
    set_real(&call.temperature, 2, -0.1, 2);
    if (one_in(2)) {
        const int64_t length = any_length(MOST_VALUES / 8);
        call.history = make_list(length, kinds);
        set_real(&call.repetition_penalty, 2, 0.5, 2);
        set_real(&call.frequency_penalty, 3, -0.5, 1);
        set_real(&call.presence_penalty, 3, -0.5, 1);
        set_integer(&call.history_start, 4, -1, length + 1);
        set_integer(&call.history_length, 3, -1, length + 1);
        set_integer(&call.penalty_window, 4, -1, length + 1);
        set_integer(&call.prompt_length, 4, -1, length + 1);
        set_integer(&call.no_repeat_ngram_size, 3, 0, 6);
        set_integer(&call.ngram_window, 3, -1, length + 1);
        set_integer(&call.min_tokens, 3, -1, 2 * length + 3);
        if (one_in(3))
            call.banned_sequences = make_sequences(kinds);
        set_real(&call.dry_multiplier, 3, -0.5, 2);
        set_real(&call.dry_base, 3, 0.5, 2);
        set_integer(&call.dry_allowed_length, 3, -1, 5);
        set_integer(&call.dry_window, 3, -1, length + 1);
        if (one_in(3))
            call.dry_breakers = make_numbers(any_integer(), any_length(200), READ_BY_SEQUENCE,
                                             first - 2, first + 9 * kinds);
    }
    set_list(&call.banned, 5, columns);
    set_list(&call.stop_tokens, 3, columns);
    if (one_in(4)) {
        const int64_t length = any_length(columns + 9);
        call.bias_ids = make_ids(length, READ_BY_SEQUENCE, call.vocab_offset - 2);
        call.bias_values = make_numbers(any_float(), length, READ_BY_SEQUENCE, -5, 5);
    }
    if (one_in(6))
        call.bias = make_numbers(one_in(4) ? any_integer() : any_float(), columns, READ, -3, 3);
    if (one_in(6))
        call.mask = make_numbers(TD_BOOL, columns, READ, 0, one_in(2) ? 1.02 : 3);
    if (one_in(5) && call.vocab_offset < MOST_VALUES)
        call.bitmask = make_numbers(one_in(2) ? TD_INT32 : TD_UINT32,
                                    below((size_t)(call.vocab_offset + columns) / 32 + 3), READ, 0,
                                    one_in(2) ? 3 : 0x1p32);
}

static void choose_drafts(int64_t columns) {
    const int64_t drafts = call.rows[0] - 1;
    call.drafts = make_numbers(any_integer(), drafts, READ_BY_SEQUENCE, call.vocab_offset - 1.1,
                               (double)(call.vocab_offset + 1 + any_length(columns)));
    call.emitted = make_array(TD_INT64, 1, WRITTEN_BY_SEQUENCE);
    if (one_in(2) && drafts) {
        call.rows[0]--; /* the last position has none */
        call.draft_probs = make_values(one_in(3) ? 1 + below((size_t)columns) : columns, false);
        call.rows[0]++;
    }
}

static void choose_torch_noise(int64_t columns) {
    td_torch *torch = &extras.torch;
    torch->source = call.vocab_offset < MOST_VALUES && one_in(2) ? TD_TORCH_CPU : TD_TORCH_CUDA;
    torch->vocab_size = (uint32_t)TD_MIN(call.vocab_offset + columns + below(99), TD_MAX_TOKENS);
    torch->threads = 256 * (1 + below(1056));
    torch->offset = random_bits() << 2;
    if (torch->source == TD_TORCH_CUDA)
        return;
    torch->twisted = make_array(TD_UINT64, torch->vocab_size, WRITTEN_ALIGNED);
    for (EACH_ITEM(torch->twisted))
        td_store_bits(item(&torch->twisted, row, i), 8, random_bits());
}

static void choose_score(int64_t columns) {
    const int64_t given = one_in(3) ? any_length(MOST_VALUES / 8) : 1;
    call.scored = make_list(given, 1.0 + any_length(columns + 3));
    call.logprobs_of = (td_logprobs_of)below(3);
    call.keep_given = given == 1 && one_in(3);
    if (one_in(2)) {
        call.gradient = make_array(any_float(), columns, WRITTEN);
        if (!one_in(4))
            call.logprob_grad = make_numbers(any_float(), given, READ, -2, 2);
        if (one_in(2))
            call.entropy_grad = make_numbers(any_float(), 1, READ, -2, 2);
        return;
    }
    call.logprob = make_array(TD_FLOAT32, given, WRITTEN);
    if (one_in(2))
        call.rank = make_array(TD_INT64, given, WRITTEN);
    if (one_in(2))
        call.support = make_array(TD_INT64, 1, WRITTEN);
    if (one_in(2))
        call.entropy = make_array(TD_FLOAT32, 1, WRITTEN);
}

static void choose_results(int64_t columns) {
    if (!verifies && call.logits && one_in(3)) {
        choose_score(columns);
        return;
    }
    if (!verifies && one_in(5)) {
        call.filtered = make_array(TD_FLOAT32, columns, WRITTEN);
        return;
    }
    const bool torch = !verifies && one_in(5);
    call.distinct = !verifies && one_in(5);
    const int64_t draws = call.distinct                      ? 1 + any_length(TD_MAX_DISTINCT - 1)
                          : !verifies && !torch && one_in(5) ? 1 + below(70)
                                                             : 1;
    call.tokens = make_array(one_in(2) ? TD_INT32 : TD_INT64, draws, WRITTEN);
    if (torch) {
        choose_torch_noise(columns);
    } else if (one_in(4)) {
        call.advance = one_in(2) ? TD_ADVANCE_GOOD_ROWS : TD_ADVANCE_ALL_OR_NONE;
        call.step.rows =
            make_numbers(one_in(2) ? TD_INT32 : TD_INT64, 1, WRITTEN_BY_SEQUENCE, 0, 9);
    }
    if (verifies)
        choose_drafts(columns);
    if (one_in(3)) {
        const int64_t listed = any_length(columns + 2);
        call.logprob = make_array(TD_FLOAT32, draws, WRITTEN);
        call.top_ids = make_array(TD_INT64, listed, WRITTEN_ALIGNED);
        call.top_logprobs = make_array(TD_FLOAT32, listed, WRITTEN);
        call.support = make_array(TD_INT64, 1, WRITTEN);
        call.entropy = make_array(TD_FLOAT32, 1, WRITTEN);
        call.logprobs_of = (td_logprobs_of)below(3);
        call.force_drawn = draws == 1 && !verifies && one_in(2);
    }
}

static int mode_number;
static uint64_t callers_mode;

static void in_turn(int workers, void (*job)(void *argument, int worker), void *argument) {
    REQUIRE(float_mode() == callers_mode);
    while (workers-- > 0) {
        const uint64_t mode =
            set_float_mode(mode_number ? (mode_number + workers) % FLOAT_MODES : 0);
        job(argument, workers);
        REQUIRE(float_mode() == mode);
    }
    write_float_mode(callers_mode);
}

static void choose_call(void) {
    call = td_defaults();
    extras = (td_extras){0};
    verifies = one_in(4);
    call.extras = &extras;
    for (int axis = 0; axis < TD_ROW_AXES; axis++)
        call.rows[axis] = 1 + (axis == 0 || one_in(4) ? below(4) : 0);
    const int64_t columns = 1 + any_length(MOST_VALUES / row_count());
    call.logits = verifies || !one_in(3);
    call.input = make_values(columns, call.logits);
    if (one_in(6))
        call.ids = make_ids(columns, READ, one_in(8) ? TD_MAX_TOKENS - columns : 0);
    else if (one_in(4))
        call.vocab_offset = one_in(3) ? TD_MAX_TOKENS - columns : below(300);
    set_integer(&call.count, 6, 0, columns);
    set_integer(&call.seed, 1, 0, 100);
    set_integer(&call.step, 2, 0, 100);
    if (one_in(6))
        call.skip.rows = make_numbers(TD_BOOL, 1, READ_BY_SEQUENCE, 0, 1.5);
    else
        call.skip.value = one_in(40);
    choose_filters(columns);
    if (call.logits)
        choose_edits(columns);
    choose_results(columns);
    if (!extras.torch.source)
        set_integer(&call.lane, 3, 0, 100);
    if (one_in(2))
        call.faults = allocate((size_t)row_count() * sizeof *call.faults);
    call.workers = 1 + (int32_t)below(3);
    call.parallel = in_turn;
}

/* ---- Running it ---- */

/* Checks that only the results' items were written, and returns a hash of those. */
static uint64_t check_guards(void) {
    uint64_t hash = 0;
    for (const result *r = results; r < results + result_count; r++) {
        unsigned char *copy = memcpy(malloc(r->bytes), r->block, r->bytes);
        for (size_t at = 0; at < r->bytes; at++)
            hash = hash * 1000003 + copy[at];
        for (EACH_ITEM(r->array))
            memset(copy + (item(&r->array, row, i) - r->block), 0xff,
                   (size_t)td_type_size(r->array.type));
        REQUIRE(copy[0] == 0xff && memcmp(copy, copy + 1, r->bytes - 1) == 0);
        free(copy);
    }
    return hash;
}

static td_status run(td_isa isa, uint32_t forced, int mode, uint64_t *hash) {
    size_t bytes = 0;
    call.isa = isa;
    extras.trial.forced = forced;
    callers_mode = set_float_mode(mode_number = mode);
    td_status status = td_host_workspace(&call, &bytes);
    if (status == TD_OK) {
        char *workspace = memset(malloc(bytes), (int)random_bits(), bytes);
        REQUIRE(td_host_run(&call, workspace, bytes - 1) == TD_SMALL_WORKSPACE);
        status = td_host_run(&call, workspace, bytes);
        free(workspace);
    }
    REQUIRE(float_mode() == callers_mode);
    set_float_mode(0);
    *hash = check_guards();
    return status;
}

/* Lists every integer that the call wrote, and which columns or given tokens were kept. */
static int64_t *outcome(size_t *count) {
    const td_array *arrays[] = {&call.tokens, &call.top_ids, &call.support, &call.emitted,
                                &call.rank};
    const int64_t most = call.input.length + call.tokens.length + 2 * call.scored.length + 9;
    int64_t *list = malloc((size_t)(row_count() * most) * sizeof *list);
    *count = 0;
    for (size_t a = 0; a < sizeof arrays / sizeof *arrays; a++) {
        for (EACH_ITEM(*arrays[a])) {
            const int64_t x = td_load_integer(item(arrays[a], row, i), arrays[a]->type);
            REQUIRE(x >= -1 && x < TD_MAX_TOKENS);
            list[(*count)++] = x;
        }
    }
    for (EACH_ITEM(call.filtered)) {
        const float x = td_load_float(item(&call.filtered, row, i), TD_FLOAT32);
        list[(*count)++] = isnan(x) ? -1 : x > -INFINITY;
    }
    for (EACH_ITEM(call.scored)) {
        if (!call.logprob.type)
            break;
        const float x = td_load_float(item(&call.logprob, row, i), TD_FLOAT32);
        list[(*count)++] = isnan(x) ? -1 : x > -INFINITY;
    }
    for (EACH_ITEM(call.gradient)) /* an item that was not written is NaN too */
        REQUIRE(extreme || !isnan(td_load_float(item(&call.gradient, row, i), call.gradient.type)));
    return list;
}

static void put_steps(const td_array *steps, const int64_t *values) {
    for (EACH_ITEM(*steps))
        td_store_bits(item(steps, row, 0), td_type_size(steps->type), (uint64_t)values[row]);
}

static void run_everywhere(void) {
    const td_array steps = call.advance ? call.step.rows : (td_array){0};
    int64_t first_steps[64];
    for (EACH_ITEM(steps))
        first_steps[row] = td_load_integer(item(&steps, row, 0), steps.type);
    uint64_t hash = 0, other_hash = 0;
    const td_status status = run(TD_ISA_BEST, TD_FORCE_EXACT, (int)below(FLOAT_MODES), &hash);
    if (status > TD_BAD_ROW) {
        REQUIRE(extreme && (status == TD_BAD_SETTING || td_is_float(call.seed.rows.type)));
        return;
    }
    size_t count = 0;
    int64_t *exact = outcome(&count);
    for (td_isa isa = TD_ISA_SCALAR; isa <= TD_ISA_NEON; isa++) {
        if (!td_isa_name(isa))
            continue;
        put_steps(&steps, first_steps);
        const td_status own_status = run(isa, 0, 0, &hash);
        put_steps(&steps, first_steps);
        REQUIRE(run(isa, 0, 1 + (int)below(FLOAT_MODES - 1), &other_hash) == own_status);
        REQUIRE(other_hash == hash);
        REQUIRE(own_status == status || (extreme && verifies));
        int64_t *own = outcome(&count);
        REQUIRE(extreme || memcmp(own, exact, count * sizeof *own) == 0);
        free(own);
    }
    free(exact);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    next_byte = data;
    last_byte = data + size;
    state = size;
    state = below(1u << 24);
    extreme = one_in(2);
    choose_call();
    run_everywhere();
    result_count = 0;
    while (block_count)
        free(blocks[--block_count]);
    return 0;
}
