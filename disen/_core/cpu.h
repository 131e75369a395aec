/* Detection of the x86-64 microarchitecture levels that the psABI defines. It reads CPUID
 * directly, because __builtin_cpu_supports lacks some of their features in older
 * compilers, and needs a runtime library that MSVC's linker does not add. */
#ifndef DISEN_CPU_H
#define DISEN_CPU_H

#ifdef __x86_64__
#include <cpuid.h>

#define HAS_ALL(bits, required) (((bits) & (required)) == (required))

/* The register states that the operating system saves, as bits of XCR0. */
#define YMM_STATES 0x06u
#define ZMM_STATES 0xe0u

static int detect_x86_64_level(void) {
    unsigned eax, ebx, ecx, edx, saved_states;
    /* Level 3 includes level 2. */
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx)
        || !HAS_ALL(ecx, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT
                    | bit_CMPXCHG16B | bit_AVX | bit_F16C | bit_FMA | bit_MOVBE
                    | bit_XSAVE | bit_OSXSAVE))
        return 1;
    if (!__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx)
        || !HAS_ALL(ecx, bit_LAHF_LM | bit_LZCNT))
        return 1;
    /* XGETBV is valid only with OSXSAVE, so it must not move above that check. */
    __asm__ volatile("xgetbv" : "=a"(saved_states), "=d"(edx) : "c"(0));
    if (!HAS_ALL(saved_states, YMM_STATES)
        || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)
        || !HAS_ALL(ebx, bit_AVX2 | bit_BMI | bit_BMI2))
        return 1;
    if (!HAS_ALL(saved_states, ZMM_STATES)
        || !HAS_ALL(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ
                    | bit_AVX512VL))
        return 3;
    return 4;
}
#else
static int detect_x86_64_level(void) { return 0; }
#endif

#endif
