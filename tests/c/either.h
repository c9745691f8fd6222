/* Runs a program's calls on the host or, if it is built with ON_DEVICE, on a GPU. All its arrays
 * lie in `memory`, which goes there and back around each call. */
#ifndef EITHER_H
#define EITHER_H

#include "cases.h"

static struct {
    int64_t words[1024];
    int32_t any_bad;
} memory;
static size_t words_used;

#ifdef ON_DEVICE
#include <cuda_runtime_api.h>

static void *twin;

static void *reach(void *place) {
    CHECK(twin || !cudaMalloc(&twin, sizeof memory));
    return (char *)twin + ((char *)place - (char *)&memory);
}

static void *home_of(const td_array *array) {
    return (char *)&memory + ((char *)array->data - (char *)twin);
}

static td_status run(td_call call) {
    size_t bytes = 0;
    void *workspace = NULL;
    memory.any_bad = 0;
    call.any_bad = reach(&memory.any_bad);
    const td_status sized = td_cuda_workspace(&call, &bytes);
    CHECK(!cudaMalloc(&workspace, bytes + 1));
    CHECK(!cudaMemcpy(twin, &memory, sizeof memory, cudaMemcpyHostToDevice));
    CHECK(td_cuda_run(&call, workspace, bytes, NULL) == sized);
    CHECK(!cudaMemcpy(&memory, twin, sizeof memory, cudaMemcpyDeviceToHost));
    CHECK(!cudaFree(workspace));
    return memory.any_bad ? TD_BAD_ROW : sized;
}
#else
static void *reach(void *place) {
    return place;
}

static void *home_of(const td_array *array) {
    return array->data;
}

static td_status run(td_call call) {
    size_t bytes = 0;
    const td_status sized = td_host_workspace(&call, &bytes);
    void *workspace = malloc(bytes + 1);
    const td_status status = td_host_run(&call, workspace, bytes);
    free(workspace);
    CHECK(sized == (status == TD_BAD_ROW ? TD_OK : status));
    return status;
}
#endif

/* Packed rows with a copy of `items`, or else with bytes of 0x7f for a call to overwrite. */
static td_array place(td_type type, size_t size, int64_t length, const void *items, size_t bytes) {
    int64_t *start = memory.words + words_used;
    words_used += bytes / 8 + 1;
    CHECK(words_used <= sizeof memory.words / 8);
    if (items)
        memcpy(start, items, bytes);
    else
        memset(start, 0x7f, bytes);
    return packed(reach(start), type, length, (int64_t)size);
}

#define LIST(item, ...) (item[]){__VA_ARGS__}, sizeof((item[]){__VA_ARGS__})
#define FLOATS(length, ...) place(TD_FLOAT32, 4, length, LIST(float, __VA_ARGS__))
#define INTS(length, ...) place(TD_INT32, 4, length, LIST(int32_t, __VA_ARGS__))
#define BOOLS(...) place(TD_BOOL, 1, 1, LIST(uint8_t, __VA_ARGS__))
#define FLOAT_ROOM(rows, length) place(TD_FLOAT32, 4, length, NULL, 4 * (rows) * (length))
#define LONG_ROOM(rows, length) place(TD_INT64, 8, length, NULL, 8 * (rows) * (length))

static td_array for_all_rows(td_array array) {
    array.row_stride[0] = 0;
    return array;
}

static int are_near(const float *got, const float *want, size_t bytes) {
    int near = 1;
    for (size_t i = 0; i < bytes / sizeof *want; i++)
        near &= got[i] == want[i] || fabsf(got[i] - want[i]) < 1e-5f ||
                (isnan(got[i]) && isnan(want[i]));
    return near;
}

static int are_equal(const int64_t *got, const int64_t *want, size_t bytes) {
    return !memcmp(got, want, bytes);
}

#define CHECK_FLOATS(array, ...) CHECK(are_near(home_of(&(array)), LIST(float, __VA_ARGS__)))
#define CHECK_LONGS(array, ...) CHECK(are_equal(home_of(&(array)), LIST(int64_t, __VA_ARGS__)))

/* After `change` to the good call that `make` gives, `status` comes back and nothing is written. */
#define REFUSED(status, make, change)                          \
    do {                                                       \
        static int64_t before[sizeof memory.words / 8];        \
        words_used = 0;                                        \
        CHECK(run(make()) == TD_OK);                           \
        td_call call = make();                                 \
        change;                                                \
        memcpy(before, memory.words, sizeof before);           \
        CHECK(run(call) == status);                            \
        CHECK(are_equal(memory.words, before, sizeof before)); \
    } while (0)

#endif
