/* An item is one block of a head's queries, whose scores never leave scratch. A head's keys and
 * values are packed once for all of a thread's blocks. */
#include "heads.h"
#include "product.h"
#include "scores.h"

#define ATTENTION_ROWS 36
/* The keys whose values are multiplied at a time, so that a panel of them stays in cache. */
#define ATTENTION_KEYS 96

typedef struct {
  int32_t heads, queries, keys, depth, value_depth, blocks, rows;
  /* From one row of scores to the next: an odd number of cache lines, so rows share no set. */
  int32_t pitch;
} attention_shape;

static attention_shape shape_of(const sw_float_attention_params *p) {
  const int32_t rank = p->scores.count;
  attention_shape s;
  s.heads = sw_product(&p->scores, 0, rank - 2);
  s.queries = p->scores.at[rank - 2], s.keys = p->scores.at[rank - 1];
  s.depth = p->depth, s.value_depth = p->value_depth;
  s.blocks = sw_ceil_div(s.queries, ATTENTION_ROWS), s.rows = sw_min(s.queries, ATTENTION_ROWS);
  s.pitch = (sw_ceil_div(s.keys, 16) | 1) * 16;
  return s;
}

sw_plan SW_PLAN(const sw_float_attention_params *p) {
  const attention_shape s = shape_of(p);
  const int64_t scores = (int64_t)s.heads * s.queries * s.keys,
                width = whole_vectors(s.value_depth);
  sw_plan plan = sw_work(s.heads * s.blocks, scores / FLOAT_LANES * ((s.depth + width) / 2 + 12));
  plan.scratch_bytes = 4 * ((int64_t)whole_vectors(s.keys) * s.depth + s.keys * width +
                            s.rows * (s.pitch + width + s.depth));
  return plan;
}

/* Under a bool mask: how many keys there are, up to the last that one of the rows sees. */
static int32_t keys_seen(const char *mask, ptrdiff_t pitch, int32_t rows, int32_t keys) {
  int32_t seen = 0;
  for (int32_t r = pitch ? rows - 1 : 0; r >= 0 && seen < keys; --r) {
    const char *row = mask + r * pitch;
    int32_t end = keys;
    for (uint32_t word; end - seen >= 4 && (memcpy(&word, row + end - 4, 4), !word);)
      end -= 4;
    while (end > seen && !row[end - 1])
      --end;
    seen = end;
  }
  return seen;
}

/* One block's part of the work, and the scratch. */
typedef struct {
  float *keys, *values, *scores, *results, *queries;
  int32_t rows, seen;
} attention_block;

FLOAT_INLINE void score_keys(const attention_shape *s, const attention_block *b) {
  float_product j = {b->queries, NULL, NULL, s->depth, s->pitch, s->depth, 0};
  for (int32_t first = 0; first < b->seen; first += FLOAT_PANEL) {
    j.panel = b->keys + (ptrdiff_t)first * s->depth, j.out = b->scores + first;
    multiply_panel(&j, b->rows, panel_width(s->keys, first));
  }
}

FLOAT_INLINE void mix_values(const attention_shape *s, const attention_block *b) {
  float_product j = {NULL, NULL, NULL, s->pitch, whole_vectors(s->value_depth), 0, 0};
  for (int32_t key = 0; key < b->seen; key += ATTENTION_KEYS) {
    j.a = b->scores + key, j.depth = sw_min(b->seen - key, ATTENTION_KEYS), j.adds = key > 0;
    for (int32_t first = 0; first < s->value_depth; first += FLOAT_PANEL) {
      const int32_t width = panel_width(s->value_depth, first);
      j.panel = b->values + (ptrdiff_t)first * s->keys + (ptrdiff_t)key * width;
      j.out = b->results + first;
      multiply_panel(&j, b->rows, width);
    }
  }
}

FLOAT_INLINE void attend(const sw_float_attention_params *p, const attention_shape *s,
                         attention_block *b, int32_t head, int32_t top) {
  const sw_tensor scores = {NULL, p->scores, 4, 0};
  sw_mask_row mask = sw_mask_row_at(&scores, &p->mask, 0, head * s->queries + top);
  const ptrdiff_t mask_pitch =
      sw_size_from_end(&p->mask, 1) > 1 ? sw_last_size(&p->mask) * mask.bytes : 0;
  const float *query = HEAD_OF(query) + top * PITCH_OF(query);
  float factors[ATTENTION_ROWS];
  b->rows = sw_min(s->queries - top, ATTENTION_ROWS);
  b->seen = p->causal ? sw_min(top + b->rows, s->keys) : s->keys;
  if (mask.bytes == 1 && mask.stride)
    b->seen = sw_max(keys_seen(mask.data, mask_pitch, b->rows, b->seen), 1);
  /* Whole vectors of hidden keys cost no more than part of one. */
  b->seen = sw_min(whole_vectors(b->seen), s->keys);
  for (int32_t r = 0; r < b->rows; ++r)
    scale_row(query + r * PITCH_OF(query), b->queries + r * s->depth, s->depth, 1.0f);
  score_keys(s, b);
  /* Each pass goes over all rows, so that one row's reduction overlaps the next row's work. */
  for (int32_t r = 0; r < b->rows; ++r) {
    float *row = b->scores + (ptrdiff_t)r * s->pitch;
    sw_mask_row own = mask;
    own.data = mask_pitch ? mask.data + r * mask_pitch : mask.data;
    own.visible = p->causal ? sw_min(top + r + 1, b->seen) : b->seen;
    factors[r] = mask_scores(row, row, p->scale, own);
  }
  for (int32_t r = 0; r < b->rows; ++r) {
    const int32_t visible = p->causal ? sw_min(top + r + 1, b->seen) : b->seen;
    factors[r] = weigh_scores(b->scores + (ptrdiff_t)r * s->pitch, visible, b->seen, factors[r]);
  }
  mix_values(s, b);
  float *const out = result_of(p, head, top);
  const ptrdiff_t out_pitch = b->rows > 1 ? result_of(p, head, top + 1) - out : 0;
  for (int32_t r = 0; r < b->rows; ++r)
    scale_row(b->results + r * whole_vectors(s->value_depth), out + r * out_pitch, s->value_depth,
              factors[r]);
}

void SW_KERNEL(const sw_float_attention_params *p, int32_t begin, int32_t end, void *scratch) {
  const attention_shape s = shape_of(p);
  const float *keys = NULL, *values = NULL;
  attention_block b;
  b.keys = scratch;
  b.values = b.keys + (ptrdiff_t)whole_vectors(s.keys) * s.depth;
  b.scores = b.values + (ptrdiff_t)s.keys * whole_vectors(s.value_depth);
  b.results = b.scores + (ptrdiff_t)s.rows * s.pitch;
  b.queries = b.results + s.rows * whole_vectors(s.value_depth);
  if (!s.keys) {
    for (int32_t i = begin ? 0 : sw_elements(&p->out); i > 0; --i)
      ((float *)p->out.data)[i - 1] = 0.0f;
    return;
  }
  for (int32_t item = begin; item < end; ++item) {
    const int32_t head = item / s.blocks;
    if (keys != HEAD_OF(key))
      pack_columns(keys = HEAD_OF(key), PITCH_OF(key), s.depth, s.keys, b.keys);
    if (values != HEAD_OF(value))
      pack_rows(values = HEAD_OF(value), PITCH_OF(value), s.keys, s.value_depth, b.values);
    attend(p, &s, &b, head, item % s.blocks * ATTENTION_ROWS);
  }
}
