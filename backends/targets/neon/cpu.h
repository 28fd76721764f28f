/* Whether this CPU has an extension, by its bit in Linux's auxiliary vector or by Apple's name for
 * it. cpu.py asks the same. It builds without the kernels' compiler flags. */
#if defined(__linux__)
#include <sys/auxv.h>

#define SW_CPU_HAS(entry, bit, name) ((int)(getauxval(entry) >> (bit) & 1))
#elif defined(__APPLE__)
#include <sys/sysctl.h>

static int is_set(const char *name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}

#define SW_CPU_HAS(entry, bit, name) is_set("hw.optional.arm." name)
#else
#define SW_CPU_HAS(entry, bit, name) 0
#endif

/* Older C libraries have no names for these bits. */
#define DOTPROD_BIT 20
#define I8MM_BIT 13
#define SW_HAS_DOTPROD SW_CPU_HAS(AT_HWCAP, DOTPROD_BIT, "FEAT_DotProd")
#define SW_HAS_I8MM SW_CPU_HAS(AT_HWCAP2, I8MM_BIT, "FEAT_I8MM")
