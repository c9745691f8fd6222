/* The rows with AVX2, FMA and F16C. */
#define TD_FUSES /* which the compiler says only after the headers are read */
#include "cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt"))), \
                             apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c,bmi,bmi2,popcnt")
#endif

#define TD_LANES 8
typedef __m256 td_vec;
typedef uint32_t td_ivec __attribute__((vector_size(32)));

TD_INLINE td_vec td_vec_splat(float x) {
    return _mm256_set1_ps(x);
}

TD_INLINE td_vec td_vec_load(const float *from) {
    return _mm256_loadu_ps(from);
}

TD_INLINE void td_vec_store(float *to, td_vec x) {
    _mm256_storeu_ps(to, x);
}

TD_INLINE td_vec td_vec_fma(td_vec a, td_vec b, td_vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

TD_INLINE td_vec td_vec_max(td_vec a, td_vec b) {
    return _mm256_max_ps(a, b);
}

TD_INLINE td_vec td_vec_min(td_vec a, td_vec b) {
    return _mm256_min_ps(a, b);
}

TD_INLINE uint32_t td_vec_reach(td_vec x, td_vec floor) {
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(x, floor, _CMP_GE_OQ));
}

TD_INLINE td_vec td_vec_if_reach(td_vec x, td_vec floor, td_vec then) {
    return _mm256_and_ps(_mm256_cmp_ps(x, floor, _CMP_GE_OQ), then);
}

TD_INLINE td_vec td_vec_keep(uint32_t word, int first, td_vec x, td_vec blank) {
    const td_ivec to_sign = (td_ivec){31, 30, 29, 28, 27, 26, 25, 24} - (uint32_t)first;
    __m256i signs = _mm256_sllv_epi32(_mm256_set1_epi32((int)word), (__m256i)to_sign);
    return _mm256_blendv_ps(blank, x, _mm256_castsi256_ps(signs));
}

TD_INLINE uint32_t td_lane_bits(td_ivec lanes) {
    return (uint32_t)_mm256_movemask_ps((__m256)lanes);
}

/* A table with a hex digit for each lane. pext would need none, but is slow before Zen 3. */
#define TD_PLACE(bits, i) \
    (((bits) >> (i) & 1u) * (i) << 4 * __builtin_popcount((bits) & ((1 << (i)) - 1)))
#define TD_ORDER(b)                                                                       \
    (TD_PLACE(b, 1) | TD_PLACE(b, 2) | TD_PLACE(b, 3) | TD_PLACE(b, 4) | TD_PLACE(b, 5) | \
     TD_PLACE(b, 6) | TD_PLACE(b, 7))
#define TD_ORDERS_4(b) TD_ORDER(b), TD_ORDER((b) + 1), TD_ORDER((b) + 2), TD_ORDER((b) + 3)
#define TD_ORDERS_16(b) \
    TD_ORDERS_4(b), TD_ORDERS_4((b) + 4), TD_ORDERS_4((b) + 8), TD_ORDERS_4((b) + 12)
#define TD_ORDERS_64(b) \
    TD_ORDERS_16(b), TD_ORDERS_16((b) + 16), TD_ORDERS_16((b) + 32), TD_ORDERS_16((b) + 48)

TD_INLINE td_vec td_vec_pack(td_vec x, uint32_t bits) {
    static const uint32_t orders[] = {TD_ORDERS_64(0), TD_ORDERS_64(64), TD_ORDERS_64(128),
                                      TD_ORDERS_64(192)};
    const td_ivec lanes = ((td_ivec){0} + orders[bits]) >> (td_ivec){0, 4, 8, 12, 16, 20, 24, 28};
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
}

TD_INLINE float td_vec_fold_max(td_vec x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

TD_INLINE float td_vec_fold_sum(td_vec x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return _mm_cvtss_f32(half + _mm_movehdup_ps(half));
}

TD_INLINE td_ivec td_vec_bits(td_vec x) {
    return (td_ivec)x;
}

TD_INLINE td_vec td_bits_vec(td_ivec bits) {
    return (td_vec)bits;
}

TD_INLINE td_vec td_vec_from_ints(td_ivec n) {
    return _mm256_cvtepi32_ps((__m256i)n);
}

TD_INLINE td_vec td_vec_widen_float16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)from));
}

TD_INLINE td_vec td_vec_widen_bfloat16(const uint16_t *from) {
    return (td_vec)((td_ivec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i_u *)from)) << 16);
}

/* All ones in each lane that has held a NaN. */
typedef __m256 td_marks;

TD_INLINE td_marks td_no_marks(void) {
    return _mm256_setzero_ps();
}

TD_INLINE td_marks td_mark_nan(td_marks marks, td_vec a, td_vec b) {
    return _mm256_or_ps(marks, _mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}

TD_INLINE bool td_any_mark(td_marks marks) {
    return _mm256_movemask_ps(marks);
}

TD_INLINE td_ivec td_ivec_max(td_ivec a, td_ivec b) {
    return (td_ivec)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

TD_INLINE uint32_t td_ivec_fold_max(td_ivec n) {
    __m128i half =
        _mm_max_epu32(_mm256_castsi256_si128((__m256i)n), _mm256_extracti128_si256((__m256i)n, 1));
    half = _mm_max_epu32(half, _mm_unpackhi_epi64(half, half));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(half, _mm_srli_epi64(half, 32)));
}

typedef uint64_t td_wide __attribute__((vector_size(32)));

TD_INLINE td_wide td_wide_product(td_wide a, uint32_t b) {
    return (td_wide)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi64x(b));
}

#include "cpu/rows.h"

bool td_run_rows_avx2(const td_plan *plan, char *workspace, uint32_t start, uint32_t end) {
    return td_run_each(plan, workspace, start, end);
}

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
