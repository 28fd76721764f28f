/* For the benchmark: twelve independent sums in registers, as in a tile, with no loads. It is built
 * with a set's flags, and multiplies bytes as that set does. */
#ifdef __AVX512BW__
#define V "%%zmm"
#define PRODUCTS "64"
#else
#define V "%%ymm"
#define PRODUCTS "32"
#endif

#if defined(__AVX512VNNI__)
#define STEP "vpdpbusd " V "12, " V "13, " V "\\sum\n"
#elif defined(__AVXVNNI__)
#define STEP "%{vex%} vpdpbusd " V "12, " V "13, " V "\\sum\n"
#else
#define STEP                                                                                       \
  "vpmaddubsw " V "12, " V "13, " V "14\n"                                                         \
  "vpmaddwd " V "15, " V "14, " V "14\n"                                                           \
  "vpaddd " V "14, " V "\\sum, " V "\\sum\n"
#endif

void spin(long macs) {
  __asm__ volatile("vzeroall\n"
                   "1:\n"
                   ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n" STEP ".endr\n"
                   "sub $12 * " PRODUCTS ", %0\n"
                   "jg 1b\n"
                   "vzeroupper"
                   : "+r"(macs)
                   :
                   : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                     "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}
