/* Without the flag these kernels would still build, but several times slower. */
#ifndef __ARM_FEATURE_DOTPROD
#error "These kernels need AArch64's dot products: build with -march=armv8.2-a+dotprod."
#endif
