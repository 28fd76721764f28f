/* AVX2. Each set's header gives its width, its name, and its panel. */
#include "ymm.h"

#define OF_SET(name) name##_avx2
#define HAS_VNNI 0
#define PANEL_VECTORS 2

#include "products.h"
