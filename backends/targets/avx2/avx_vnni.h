/* AVX-VNNI. */
#include "ymm.h"

#define OF_SET(name) name##_avx_vnni
#define HAS_VNNI 1
#define PANEL_VECTORS 2
#define VNNI(name) _mm256_##name##_avx_epi32
#define ENCODING "%{vex%} "

#include "products.h"
