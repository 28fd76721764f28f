/* A linear layer on a single row of int8 values. It reads each weight once, so they stay bytes,
 * with no masks. An item is one block of four vectors of channels. */
#include "output.h"

#define BLOCK (4 * LANES)

typedef struct {
  sw_output output;
  sw_vector bias[4];
  /* Whether some weight is -128, which cannot take a value's sign. */
  int32_t has_least;
  sw_vector weights[];
} block;

static ptrdiff_t block_bytes(const sw_linear_params *p) {
  return (ptrdiff_t)sizeof(block) +
         sw_ceil_div(sw_last_size(&p->x), 4) * (ptrdiff_t)(4 * VECTOR_BYTES);
}

static void pack(const sw_filters *f, int32_t inputs, block *b) {
  sw_vector raised[4], masked[4];
  sw_pack_output(f, &b->output);
  b->has_least = 0;
  for (int v = 0; v < 4; ++v)
    sw_pack_bias(f, v * LANES, QUADS, &b->bias[v]), raised[v] = masked[v] = b->bias[v];
  for (int32_t first = 0; first < inputs; first += 4) {
    sw_column columns[4];
    sw_vector unused[2];
    for (int32_t k = 0; k < 4; ++k)
      sw_read_column(f, first + k < inputs ? first + k : -1, &columns[k]);
    for (int v = 0; v < 4; ++v) {
      sw_pack_step(columns, NULL, v * LANES, QUADS, &b->weights[first + v], &raised[v]);
      sw_pack_step(columns, NULL, v * LANES, MASKED, unused, &masked[v]);
      b->has_least |= sw_any((sw_vector)((sw_lanes8)b->weights[first + v] == INT8_MIN));
    }
  }
  if (HAS_VNNI || b->has_least)
    memcpy(b->bias, HAS_VNNI ? raised : masked, sizeof b->bias);
}

int64_t SW_CACHE(const sw_linear_params *p, void *memory) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  const sw_conv_shape s = sw_linear_shape_of(p);
  const int32_t blocks = sw_ceil_div(s.out_channels, BLOCK);
  for (int32_t i = 0; memory && i < blocks; ++i) {
    const sw_filters f = sw_filters_of(&conv, &s, 0, i * BLOCK, BLOCK);
    pack(&f, s.in_channels, (block *)((char *)memory + i * block_bytes(p)));
  }
  return blocks * block_bytes(p);
}

/* Without VNNI, the weights take the values' signs, or else the step is MASKED. */
SW_INLINE void step(sw_vector *sums, sw_vector x, const sw_vector *weights, int has_least) {
  UNROLLED for (int v = 0; v < 4; ++v) {
    const sw_vector before = sums[v], weight = weights[v];
    __builtin_prefetch((const void *)((uintptr_t)(weights + v / 2 * 2) + 1024));
    sums[v] =
        (sw_vector)(HAS_VNNI    ? sw_dot_quads(before, x ^ VEC(set1_epi8)(INT8_MIN), weight)
                    : has_least ? sw_dot_quads(before, VEC(abs_epi8)(weight),
                                               x ^ (sw_vector)((sw_lanes8)weight < 0))
                                : sw_dot_quads(before, VEC(abs_epi8)(x), sw_with_sign(weight, x)));
  }
}

SW_INLINE void multiply(const block *b, const char *x, ptrdiff_t inputs, sw_vector *results,
                        int has_least) {
  sw_vector sums[4];
  UNROLLED for (int v = 0; v < 4; ++v) sums[v] = b->bias[v];
  ptrdiff_t i = 0;
  _Pragma("GCC unroll 2") for (; inputs - i >= 4; i += 4)
      step(sums, sw_broadcast(x + i), b->weights + i, has_least);
  if (i < inputs) {
    char last[4] = {0};
    sw_copy(last, x + i, inputs % 4, 0);
    step(sums, sw_broadcast(last), b->weights + i, has_least);
  }
  UNROLLED for (int v = 0; v < 4; ++v) results[v] = sums[v];
}

void SW_KERNEL(const sw_linear_params *p, const void *cached, int32_t begin, int32_t end,
               void *scratch) {
  const sw_range range = SW_RANGE_OF(p);
  const int32_t inputs = sw_last_size(&p->x), place = 0;
  (void)scratch;
  for (int32_t i = begin; i < end; ++i) {
    const block *const b = (const block *)((const char *)cached + i * block_bytes(p));
    sw_vector sums[4];
    if (!HAS_VNNI && b->has_least)
      multiply(b, p->x.data, inputs, sums, 1);
    else
      multiply(b, p->x.data, inputs, sums, 0);
    sw_finish(&range, &b->output, sums, &place, 1, (char *)p->out.data + i * BLOCK);
  }
}

sw_plan SW_PLAN(const sw_linear_params *p) {
  if (sw_elements(&p->x) != sw_last_size(&p->x) || sw_is_wide(&p->x))
    return sw_decline();
  return sw_work(sw_ceil_div(p->bias.shape.at[0], BLOCK), sw_elements(&p->weight) / (3 * LANES));
}
