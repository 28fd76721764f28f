/* An item is a strip of a matrix, whose rows go along one of the result's axes. */
#include "sw_permute.h"

/* A smaller matrix would cost more in its set-up than in its copy. */
enum { PERMUTE_STRIP = 512, LEAST_TRANSPOSED = 64, LEAST_ROWS = 8 };

typedef struct {
  /* In elements. Source 0 is the input, and source 1 the result. */
  sw_walk outer;
  /* Of a row, which is adjacent in the result. */
  int32_t length, stride;
  int32_t rows, from_stride, to_stride, count;
} matrices;

static void find_matrices(matrices *m, const sw_permute_params *p) {
  sw_walk walk;
  sw_permute_walk(&walk, p);
  /* The axis that is innermost in the input, or the next if that is the result's innermost too. */
  int32_t chosen = 1, longest = 1;
  for (int32_t axis = 1; axis < walk.rank; ++axis) {
    chosen = walk.stride[0][axis] == 1 ? axis : chosen;
    longest = walk.size[axis] > walk.size[longest] ? axis : longest;
  }
  m->length = walk.size[0], m->stride = walk.rank > 1 ? walk.stride[0][0] : 1;
  sw_walk_init(&m->outer);
  if (m->stride == 1) {
    chosen = walk.size[chosen] < LEAST_ROWS ? longest : chosen;
  } else if (m->length * walk.size[chosen] < LEAST_TRANSPOSED && walk.size[longest] > m->length &&
             longest != chosen) {
    sw_walk_add(&m->outer, m->length, m->stride, 1);
    m->length = m->stride = 1, chosen = longest;
  }
  m->rows = 1, m->from_stride = m->to_stride = 0;
  for (int32_t axis = 1, stride = walk.size[0]; axis < walk.rank; stride *= walk.size[axis++])
    if (axis == chosen)
      m->rows = walk.size[axis], m->from_stride = walk.stride[0][axis], m->to_stride = stride;
    else
      sw_walk_add(&m->outer, walk.size[axis], walk.stride[0][axis], stride);
  m->count = sw_elements(&p->out) / (m->rows * m->length);
}

sw_plan SW_PLAN(const sw_permute_params *p) {
  matrices m;
  find_matrices(&m, p);
  return sw_work(m.count * sw_ceil_div(m.rows, PERMUTE_STRIP), sw_elements(&p->out) / 4);
}

/* Inlined, the set-up of all their loops would be hoisted into each item. */
SW_SHARED void copy(const matrices *m, uint8_t *to, const uint8_t *from, int32_t rows,
                    int32_t unit) {
  sw_copy_rows(to, from, m->to_stride * unit, m->from_stride * unit, rows, m->length * unit, unit);
}

SW_SHARED void transpose(const matrices *m, uint8_t *to, const uint8_t *from, int32_t rows,
                         int32_t unit) {
  sw_transpose(to, from, m->to_stride * unit, m->stride * unit, m->length, rows, unit);
}

void SW_KERNEL(const sw_permute_params *p, int32_t begin, int32_t end, void *scratch) {
  matrices m;
  const int32_t unit = p->x.element_bytes;
  (void)scratch;
  find_matrices(&m, p);
  sw_walk_seek(&m.outer, begin % m.count);
  for (; begin < end; sw_walk_next_row(&m.outer)) {
    const int32_t row = begin / m.count * PERMUTE_STRIP, rows = sw_min(m.rows - row, PERMUTE_STRIP);
    const int32_t count = sw_walk_row(&m.outer, end - begin);
    const uint8_t *from = (uint8_t *)p->x.data + (m.outer.offset[0] + row * m.from_stride) * unit;
    uint8_t *to = (uint8_t *)p->out.data + (m.outer.offset[1] + row * m.to_stride) * unit;
    SW_ROLLED
    for (int32_t i = 0; i < count; ++i) {
      (m.stride == 1 ? copy : transpose)(&m, to, from, rows, unit);
      from += m.outer.stride[0][0] * unit, to += m.outer.stride[1][0] * unit;
    }
    begin += count;
  }
}
