/* The floating-point modes that a caller's thread may be in, as values of the control register. */
#ifndef FLOAT_MODES_H
#define FLOAT_MODES_H

#include <stdint.h>

/* The default, flushing, three other ways to round, every trap, and all at once. */
#if defined(__aarch64__)
static const uint64_t float_modes[] = {0, 1 << 24, 1 << 22, 2 << 22, 3 << 22, 0x9f00, 0x7c89f00};

static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void write_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
static const uint64_t float_modes[] = {0x1f80, 0x9fc0, 0x5f80, 0x3f80, 0x7f80, 0, 0xe040};

static inline uint64_t float_mode(void) {
    uint32_t mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode));
    return mode & ~0x3fu;
}

static inline void write_float_mode(uint64_t mode) {
    const uint32_t word = (uint32_t)mode;
    __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}
#endif

enum { FLOAT_MODES = sizeof float_modes / sizeof *float_modes };

/* Returns the register as it then is, since a processor ignores the bits that it lacks. */
static inline uint64_t set_float_mode(int number) {
    write_float_mode(float_modes[number]);
    return float_mode();
}

#endif
