/* Chooses the instruction set. */
#include "cpu/isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <stdatomic.h>

enum { TD_ASKED = 1, TD_HAS_AVX2 = 2, TD_HAS_AVX512 = 4 };

static bool has_all(uint32_t bits, uint32_t wanted) {
    return (bits & wanted) == wanted;
}

static int ask_processor(void) {
    const uint32_t saves_ymm = 0x06, saves_zmm = 0xe6; /* bits of XCR0, set by the system */
    uint32_t a = 0, b = 0, c = 0, d = 0, saved = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) ||
        !has_all(c, bit_OSXSAVE | bit_FMA | bit_F16C | bit_POPCNT))
        return TD_ASKED;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(saved, saves_ymm) ||
        !has_all(b, bit_AVX2 | bit_BMI | bit_BMI2))
        return TD_ASKED;
    bool avx512 = has_all(saved, saves_zmm) &&
                  has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
    return TD_ASKED | TD_HAS_AVX2 | (avx512 ? TD_HAS_AVX512 : 0);
}

/* Asks once: in a virtual machine, cpuid costs more than a small call. */
static int features(void) {
    static atomic_int known;
    int bits = atomic_load_explicit(&known, memory_order_relaxed);
    if (!bits) {
        bits = ask_processor();
        atomic_store_explicit(&known, bits, memory_order_relaxed);
    }
    return bits;
}

static bool has_avx2(void) {
    return features() & TD_HAS_AVX2;
}

static bool has_avx512(void) {
    return features() & TD_HAS_AVX512;
}
#endif

static bool always(void) {
    return true;
}

typedef struct isa_entry {
    td_isa isa;
    const char *name;
    bool (*usable)(void);
    td_run_rows *run;
} isa_entry;

/* Best first. */
static const isa_entry isas[] = {
#ifdef __x86_64__
    {TD_ISA_AVX512, "avx512", has_avx512, td_run_rows_avx512},
    {TD_ISA_AVX2, "avx2", has_avx2, td_run_rows_avx2},
#endif
#ifdef __aarch64__
    {TD_ISA_NEON, "neon", always, td_run_rows_neon},
#endif
    {TD_ISA_SCALAR, "scalar", always, td_run_rows_scalar},
};

static const isa_entry *find(td_isa isa) {
    for (size_t i = 0; i < sizeof isas / sizeof *isas; i++) {
        if ((isa == TD_ISA_BEST || isa == isas[i].isa) && isas[i].usable())
            return &isas[i];
    }
    return NULL;
}

const char *td_isa_name(td_isa isa) {
    const isa_entry *entry = find(isa);
    return entry ? entry->name : NULL;
}

td_run_rows *td_isa_runner(td_isa isa) {
    const isa_entry *entry = find(isa);
    return entry ? entry->run : NULL;
}
