/* AVX2. Each set's header gives its width, its name, its panel and its two products. */
#include "ymm.h"

#define OF_SET(name) name##_avx2
#define HAS_VNNI 0
#define PANEL_VECTORS 2

#include "without_vnni.h"
