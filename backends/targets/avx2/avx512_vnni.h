/* AVX-512 with VNNI. */
#include "zmm.h"

#define OF_SET(name) name##_avx512_vnni
#define HAS_VNNI 1
#define PANEL_VECTORS 4
#define VNNI(name) _mm512_##name##_epi32
#define ENCODING ""

#include "products.h"
