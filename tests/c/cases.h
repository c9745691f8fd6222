/* A program of cases runs the one that its argument names. test_c_library.py finds each CASE. */
#ifndef CASES_H
#define CASES_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tokendraw.h"

#define CHECK(condition)                                                        \
    do {                                                                        \
        if (!(condition)) {                                                     \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                            \
        }                                                                       \
    } while (0)

static struct {
    const char *name;
    void (*run)(void);
} cases[64];
static int case_count;

#define CASE(function)                                               \
    static void function(void);                                      \
    __attribute__((constructor)) static void list_##function(void) { \
        cases[case_count].name = #function;                          \
        cases[case_count++].run = function;                          \
    }                                                                \
    static void function(void)

int main(int argc, char **argv) {
    int i = 0;
    CHECK(argc == 2);
    while (i < case_count && strcmp(cases[i].name, argv[1]))
        i++;
    CHECK(i < case_count);
    cases[i].run();
    return 0;
}

/* Contiguous rows of `length` items of `size` bytes. */
static inline td_array packed(void *data, td_type type, int64_t length, int64_t size) {
    return (td_array){data, type, length, size, {length * size}};
}

static inline void fill(float *logits, size_t count) {
    uint32_t state = 1;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        logits[i] = (float)(state >> 8) * 0x1p-22f;
    }
}

#endif
