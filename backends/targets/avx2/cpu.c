/* Whether this CPU can run each set's kernels. It builds without their compiler flags. */
#include <cpuid.h>

/* Every CPU with these two has F16C as well, which older compilers cannot ask for. */
int sw_cpu_has_avx2(void) {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

int sw_cpu_has_avx512(void) {
  return sw_cpu_has_avx2() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
}

/* Nor can they ask for VNNI, so these read CPUID. The sets below them vouch for the system. */
int sw_cpu_has_avx512_vnni(void) {
  unsigned a, b, c, d;
  return sw_cpu_has_avx512() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (c >> 11 & 1);
}

int sw_cpu_has_avx_vnni(void) {
  unsigned a, b, c, d;
  return sw_cpu_has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
}
