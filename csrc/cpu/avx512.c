/* The rows with AVX-512 F, DQ, BW and VL. */
#define TD_FUSES /* which the compiler says only after the headers are read */
#include "cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(                                                               \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c,bmi,bmi2,popcnt"))), \
    apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c,bmi,bmi2,popcnt")
#endif

#define TD_LANES 16
typedef __m512 td_vec;
typedef uint32_t td_ivec __attribute__((vector_size(64)));

TD_INLINE td_vec td_vec_splat(float x) {
    return _mm512_set1_ps(x);
}

TD_INLINE td_vec td_vec_load(const float *from) {
    return _mm512_loadu_ps(from);
}

TD_INLINE void td_vec_store(float *to, td_vec x) {
    _mm512_storeu_ps(to, x);
}

TD_INLINE td_vec td_vec_fma(td_vec a, td_vec b, td_vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

TD_INLINE td_vec td_vec_max(td_vec a, td_vec b) {
    return _mm512_max_ps(a, b);
}

TD_INLINE td_vec td_vec_min(td_vec a, td_vec b) {
    return _mm512_min_ps(a, b);
}

TD_INLINE uint32_t td_vec_reach(td_vec x, td_vec floor) {
    return _mm512_cmp_ps_mask(x, floor, _CMP_GE_OQ);
}

TD_INLINE td_vec td_vec_if_reach(td_vec x, td_vec floor, td_vec then) {
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, floor, _CMP_GE_OQ), then);
}

TD_INLINE td_vec td_vec_keep(uint32_t word, int first, td_vec x, td_vec blank) {
    return _mm512_mask_mov_ps(blank, (__mmask16)(word >> first), x);
}

TD_INLINE uint32_t td_lane_bits(td_ivec lanes) {
    return _mm512_movepi32_mask((__m512i)lanes);
}

TD_INLINE td_vec td_vec_pack(td_vec x, uint32_t bits) {
    return _mm512_mask_compress_ps(x, (__mmask16)bits, x);
}

TD_INLINE float td_vec_fold_max(td_vec x) {
    return _mm512_reduce_max_ps(x);
}

TD_INLINE float td_vec_fold_sum(td_vec x) {
    return _mm512_reduce_add_ps(x);
}

TD_INLINE td_ivec td_vec_bits(td_vec x) {
    return (td_ivec)x;
}

TD_INLINE td_vec td_bits_vec(td_ivec bits) {
    return (td_vec)bits;
}

TD_INLINE td_vec td_vec_from_ints(td_ivec n) {
    return _mm512_cvtepi32_ps((__m512i)n);
}

TD_INLINE td_vec td_vec_widen_float16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)from));
}

TD_INLINE td_vec td_vec_widen_bfloat16(const uint16_t *from) {
    __m256i halves = _mm256_loadu_si256((const __m256i_u *)from);
    return (td_vec)((td_ivec)_mm512_cvtepu16_epi32(halves) << 16);
}

/* A bit for each lane that has held no NaN. */
typedef __mmask16 td_marks;

TD_INLINE td_marks td_no_marks(void) {
    return 0xffff;
}

TD_INLINE td_marks td_mark_nan(td_marks marks, td_vec a, td_vec b) {
    return _mm512_mask_cmp_ps_mask(marks, a, b, _CMP_ORD_Q);
}

TD_INLINE bool td_any_mark(td_marks marks) {
    return marks != 0xffff;
}

TD_INLINE td_ivec td_ivec_max(td_ivec a, td_ivec b) {
    return (td_ivec)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

TD_INLINE uint32_t td_ivec_fold_max(td_ivec n) {
    return _mm512_reduce_max_epu32((__m512i)n);
}

typedef uint64_t td_wide __attribute__((vector_size(64)));

TD_INLINE td_wide td_wide_product(td_wide a, uint32_t b) {
    return (td_wide)_mm512_mul_epu32((__m512i)a, _mm512_set1_epi64(b));
}

#include "cpu/rows.h"

bool td_run_rows_avx512(const td_plan *plan, char *workspace, uint32_t start, uint32_t end) {
    return td_run_each(plan, workspace, start, end);
}

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
