/* Each right-hand matrix is packed once, as a layer's int16 pairs. An item is one row of a result.
 *
 * int16 products need 64-bit sums, so a row of the left operand becomes two, of its lower and its
 * upper bytes, whose int32 sums are exact over `SPLIT_TERMS` terms. */
#include "output.h"
#include "sw_matmul.h"

#define MATMUL_ROWS 24
#define SPLIT_TERMS 256
/* So many products of int8 differences fit an int32. */
#define MOST_MATMUL_TERMS 32768

/* The vectors of one row's sums. */
#define PITCH(vectors) ((vectors) == 3 ? 4 : (vectors))

static int32_t steps_of(const sw_product_shape *s) { return sw_ceil_div(s->depth, 2); }

/* An odd number of cache lines, so that a tile's rows fall in different sets. */
static int32_t row_bytes(const sw_product_shape *s) { return (sw_ceil_div(s->depth, 32) | 1) * 64; }

static int64_t packed_bytes(const sw_product_shape *s) {
  return (int64_t)steps_of(s) * sw_ceil_div(s->columns, LANES) * VECTOR_BYTES;
}

sw_plan SW_PLAN(const sw_matmul_params *p) {
  const sw_product_shape s = sw_product_shape_of(p);
  if (s.depth < 1 || s.depth > MOST_MATMUL_TERMS)
    return sw_decline();
  const int32_t parts = p->a.element_bytes;
  const sw_plan plan = {sw_elements(&p->out) / s.columns,
                        (int64_t)sw_elements(&p->out) * (s.depth + 24) * parts / (3 * LANES),
                        packed_bytes(&s) + sw_min(s.rows, MATMUL_ROWS) * parts * row_bytes(&s)};
  return plan.scratch_bytes > INT32_MAX ? sw_decline() : plan;
}

/* As [panel, step, column]. An odd last row is paired with itself, and meets zeros. */
SW_INLINE void pack(const sw_product_shape *s, sw_values b, int32_t zero_point,
                    uint32_t *restrict to) {
  const ptrdiff_t depth = s->depth, columns = s->columns;
  for (int32_t first = 0; first < columns; first += PANEL) {
    const int32_t count = sw_min(PANEL, s->columns - first),
                  width = sw_ceil_div(count, LANES) * LANES;
    for (ptrdiff_t k = 0; k < depth; k += 2, to += width) {
      const sw_values even = {b.data + (k * columns + first) * b.bytes, b.bytes};
      const sw_values odd = {even.data + (k + 1 < depth) * columns * b.bytes, b.bytes};
      sw_store(to + width - LANES, sw_splat(0));
      for (int32_t c = 0; c < count; ++c)
        to[c] = (uint16_t)(sw_get(even, c) - zero_point) | (uint32_t)(sw_get(odd, c) - zero_point)
                                                               << 16;
    }
  }
}

/* One row of int16 for each byte of `a`'s values. */
SW_INLINE void widen(const sw_product_shape *s, sw_values a, int32_t zero_point, char *to) {
  int16_t *restrict low = (int16_t *)to, *restrict high = (int16_t *)(to + row_bytes(s));
  const int32_t depth = s->depth;
  for (int32_t k = 0; k < depth; ++k)
    if (a.bytes == 1)
      low[k] = (int16_t)(sw_get(a, k) - zero_point);
    else
      low[k] = (int16_t)(sw_get(a, k) & 255), high[k] = (int16_t)(sw_get(a, k) >> 8);
  if (depth % 2)
    low[depth] = 0;
  if (depth % 2 && a.bytes == 2)
    high[depth] = 0;
}

static void multiply(sw_tiling t, int32_t rows, int32_t vectors) {
#define MULTIPLY(width)                                                                            \
  if (width <= PANEL_VECTORS && vectors == width)                                                  \
  t.row_pitch = PITCH(width), sw_tiles(&t, rows, width, PAIRS, CONTIGUOUS)
  MULTIPLY(1);
  MULTIPLY(2);
  MULTIPLY(3);
  MULTIPLY(4);
}

/* What all blocks of rows share. */
typedef struct {
  sw_product_shape s;
  sw_range range;
  sw_output output;
  /* For `sw_join_parts`. */
  sw_vector narrowing[4];
  sw_vector *packed;
  char *widened;
  /* In bytes: of the widened rows, and of the results. */
  int32_t rows[2 * MATMUL_ROWS], places[MATMUL_ROWS], narrow;
} job;

/* One panel's narrowed sums, for `rows` rows. */
SW_INLINE void sum_panel(const job *j, const sw_vector *panel, int32_t rows, int32_t vectors,
                         sw_vector *sums, int is_wide) {
  sw_vector parts[2 * MATMUL_ROWS * PANEL_VECTORS], uppers[MATMUL_ROWS * PANEL_VECTORS];
  const sw_vector zeros[PANEL_VECTORS] = {{0}};
  const int32_t steps = steps_of(&j->s), pitch = PITCH(vectors);
  sw_tiling t = {j->widened, j->rows, NULL, steps, zeros, panel, is_wide ? parts : sums,
                 0,          1,       0,    0};
  if (!is_wide)
    multiply(t, rows, vectors);
  for (int32_t step = 0; is_wide && step < steps; step += SPLIT_TERMS / 2) {
    t.x = j->widened + 4 * step, t.weights = panel + step * vectors;
    t.step_count = sw_min(steps - step, SPLIT_TERMS / 2);
    multiply(t, 2 * rows, vectors);
    for (int32_t r = 0; r < rows; ++r)
      for (int32_t v = 0, at = r * pitch; v < vectors; ++v, ++at) {
        const sw_vector low = parts[at + r * pitch], high = parts[at + (r + 1) * pitch];
        const sw_vector sum = VEC(add_epi32)(low, VEC(slli_epi32)(high, 8));
        const sw_vector upper = VEC(add_epi32)(VEC(srai_epi32)(low, 16), VEC(srai_epi32)(high, 8));
        sums[at] = step ? VEC(add_epi32)(sums[at], sum) : sum;
        uppers[at] = step ? VEC(add_epi32)(uppers[at], upper) : upper;
      }
  }
  for (int32_t r = 0; (is_wide || j->narrow) && r < rows; ++r)
    for (int32_t at = r * pitch; at < r * pitch + vectors; ++at)
      sums[at] = sw_join_parts(sums[at], is_wide ? uppers[at] : VEC(srai_epi32)(sums[at], 16),
                               j->narrowing);
}

SW_INLINE void run(const sw_matmul_params *p, job *j, int32_t begin, int32_t end, int bytes) {
  const sw_product_shape *s = &j->s;
  sw_vector sums[MATMUL_ROWS * PANEL_VECTORS + OUTPUT_SLACK];
  for (int32_t rows, ready = -1; begin < end; begin += rows) {
    const int32_t matrix = sw_matrix_of(&p->b, &p->out, begin / s->rows);
    const int32_t top = sw_matrix_of(&p->a, &p->out, begin / s->rows) * s->rows + begin % s->rows;
    rows = sw_min(sw_min(end - begin, s->rows - begin % s->rows), MATMUL_ROWS);
    if (matrix != ready) {
      const sw_values b = {sw_values_at(&p->b, (ready = matrix) * s->depth * s->columns).data,
                           bytes};
      pack(s, b, p->b_zero_point, (uint32_t *)j->packed);
    }
    for (int32_t r = 0; r < rows; ++r) {
      const sw_values a = {sw_values_at(&p->a, (top + r) * s->depth).data, bytes};
      widen(s, a, p->a_zero_point, j->widened + j->rows[r * bytes]);
    }
    for (int32_t first = 0; first < s->columns; first += PANEL) {
      j->output.channels = sw_min(PANEL, s->columns - first);
      const int32_t vectors = sw_ceil_div(j->output.channels, LANES);
      j->output.vectors = PITCH(vectors);
      sum_panel(j, j->packed + first / LANES * steps_of(s), rows, vectors, sums, bytes == 2);
      sw_finish(&j->range, &j->output, sums, j->places, rows,
                sw_values_at(&p->out, begin * s->columns + first).data);
    }
  }
}

void SW_KERNEL(const sw_matmul_params *p, int32_t begin, int32_t end, void *scratch) {
  job j;
  j.s = sw_product_shape_of(p), j.range = (sw_range)SW_RANGE_OF(p), j.narrow = p->narrow;
  j.packed = scratch, j.widened = (char *)scratch + packed_bytes(&j.s);
  j.output.is_quick = !sw_is_wide(&p->out) && p->shift >= 2, j.output.order = sw_packed_order();
  for (int v = 0; v < 4; ++v) {
    j.output.factors[v].multiplier = sw_splat(p->multiplier);
    j.output.factors[v].shift = sw_splat(p->shift);
    j.narrowing[v] = sw_even_lanes(sw_splat(v < 2 ? (int32_t)((1u << p->narrow) >> 1) : p->narrow));
  }
  for (int32_t r = 0; r < 2 * MATMUL_ROWS; ++r)
    j.rows[r] = r * row_bytes(&j.s);
  /* Unsigned, since the last may lie past a small result. */
  for (uint32_t r = 0; r < MATMUL_ROWS; ++r)
    j.places[r] = (int32_t)(r * (uint32_t)(j.s.columns * p->out.element_bytes));
  if (sw_is_wide(&p->a))
    run(p, &j, begin, end, 2);
  else
    run(p, &j, begin, end, 1);
}
