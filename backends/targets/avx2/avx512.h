/* AVX-512 without VNNI. */
#include "zmm.h"

#define OF_SET(name) name##_avx512
#define HAS_VNNI 0
/* Among more channels, matching.h would find too few pairs. */
#define PANEL_VECTORS 2

#include "products.h"
