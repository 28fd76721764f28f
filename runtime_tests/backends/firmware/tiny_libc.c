/* The little of a C library that test_neon_host.py needs. Building musl would take minutes. */
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void);

static const unsigned long *auxiliary;

static long call(long number, long a, long b, long c, long d, long e) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                   x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                   x5 __asm__("x5") = 0;
  __asm__ volatile("svc 0"
                   : "+r"(x0)
                   : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                   : "memory");
  return x0;
}

void _exit(int status) {
  for (;;)
    call(SYS_exit, status, 0, 0, 0, 0);
}

ssize_t read(int file, void *to, size_t bytes) {
  return call(SYS_read, file, (long)to, (long)bytes, 0, 0);
}

ssize_t write(int file, const void *from, size_t bytes) {
  return call(SYS_write, file, (long)from, (long)bytes, 0, 0);
}

void *mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
  const long start = call(SYS_mmap, (long)at, (long)bytes, access, flags, file);
  return start < 0 || offset ? MAP_FAILED : (void *)start;
}

int mprotect(void *at, size_t bytes, int access) {
  return (int)call(SYS_mprotect, (long)at, (long)bytes, access, 0, 0);
}

unsigned long getauxval(unsigned long key) {
  for (const unsigned long *entry = auxiliary; entry[0]; entry += 2)
    if (entry[0] == key)
      return entry[1];
  return 0;
}

/* The stack holds the count of arguments, then those and the environment, each ending in 0. */
void start(const unsigned long *stack) {
  for (auxiliary = stack + stack[0] + 2; *auxiliary++;)
    continue;
  _exit(main());
}

__asm__(".text\n.globl _start\n_start: mov x0, sp\nb start");
