/* A thread's floating-point mode: its flushing, rounding and traps. The contract's arithmetic is
 * that of the default mode, so each way into the library sets that, and puts the caller's back. */
#ifndef TD_CORE_BASE_FLOAT_MODE_H
#define TD_CORE_BASE_FLOAT_MODE_H

#include <fenv.h>
#include <stdbool.h>
#include <stdint.h>

/* Reading a register takes a few cycles, and <fenv.h> some hundreds. */
static inline bool td_mode_is_default(void) {
#if defined(__x86_64__)
    const uint32_t sse_flags = 0x3f, sse_default = 0x1f80, x87_default = 0x37f;
    uint32_t sse;
    uint16_t x87;
    __asm__ volatile("stmxcsr %0\n\tfnstcw %1" : "=m"(sse), "=m"(x87));
    return (sse & ~sse_flags) == sse_default && x87 == x87_default;
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control == 0;
#else
    return false;
#endif
}

typedef struct td_float_mode {
    bool differs; /* from the default; only then is `saved` filled */
    fenv_t saved;
} td_float_mode;

static inline void td_enter_default_mode(td_float_mode *callers) {
    callers->differs = !td_mode_is_default();
    if (!callers->differs)
        return;
    fegetenv(&callers->saved);
    fesetenv(FE_DFL_ENV);
#if defined(__aarch64__) /* glibc leaves the bits for half precision and NaNs as they are */
    __asm__ volatile("msr fpcr, xzr" ::: "memory");
#endif
}

static inline void td_restore_mode(const td_float_mode *callers) {
    if (callers->differs)
        fesetenv(&callers->saved);
}

#endif
