/* From the weights of a file, in any layout, to the forms of tile.h. */
#ifndef SW_X86_FILTERS_H
#define SW_X86_FILTERS_H

#include "sw_conv.h"
#include "tile.h"

#define MOST_FILTERS (8 * LANES)

/* Some neighbouring filters of one group. */
typedef struct {
  const sw_conv_params *p;
  const sw_conv_shape *s;
  /* The first one's output channel. */
  int32_t first, count;
  /* The index of each one's first weight. */
  int32_t starts[MOST_FILTERS];
} sw_filters;

/* One weight of each filter, and zeros after the last. */
typedef struct {
  int16_t at[MOST_FILTERS];
} sw_column;

/* At most `most`, from the group's filter `first` on. */
static inline sw_filters sw_filters_of(const sw_conv_params *p, const sw_conv_shape *s,
                                       int32_t group, int32_t first, int32_t most) {
  sw_filters f = {p, s, group * s->group_out + first, sw_min(most, s->group_out - first), {0}};
  for (int32_t i = 0; i < f.count; ++i) {
    const int32_t block = group * s->blocks + (first + i) / s->block;
    f.starts[i] = (block * s->runs * s->chunks * s->block + (first + i) % s->block) * s->depth;
  }
  return f;
}

/* Weight `index` of a filter that is flattened to taps by channels. A negative one is all zeros. */
static inline void sw_read_column(const sw_filters *f, int32_t index, sw_column *column) {
  memset(column, 0, sizeof *column);
  if (index < 0)
    return;
  const sw_conv_shape *s = f->s;
  const int32_t run = index / f->p->run, within = index % f->p->run, flip = -f->p->weight_offset;
  const int32_t at =
      (run * s->chunks + within / s->depth) * s->block * s->depth + within % s->depth;
  const sw_values weights = sw_values_at(&f->p->weight, at);
  for (int32_t i = 0; i < f->count; ++i)
    column->at[i] = (int16_t)(sw_get(weights, f->starts[i]) ^ flip);
}

/* One vector of a column, as int32. */
static inline sw_vector sw_column_lanes(const sw_column *column, int32_t lane) {
  int32_t lanes[LANES];
  for (int i = 0; i < LANES; ++i)
    lanes[i] = column->at[lane + i];
  return sw_load(lanes);
}

/* int8 values, and a filter that has no gaps and one stride. */
static inline int sw_is_3x3(const sw_conv_params *p, const sw_conv_shape *s) {
  return p->kernel.count == 2 && s->h.taps == 3 && s->w.taps == 3 && s->h.dilation == 1 &&
         s->w.dilation == 1 && s->h.stride == s->w.stride && s->h.input_dilation == 1 &&
         s->w.input_dilation == 1 && !sw_is_wide(&p->x);
}

/* The form of a layer that reads its values as they come. */
static inline sw_form sw_form_of(const sw_conv_params *p) {
  return sw_is_wide(&p->weight) ? SPLIT : sw_is_wide(&p->x) ? PAIRS : HAS_VNNI ? QUADS : MASKED;
}

/* Whether that form takes filters of so many steps. */
static inline int sw_has_form(const sw_conv_params *p, int64_t steps) {
  return !sw_is_wide(&p->weight) || (sw_is_wide(&p->x) && steps <= SW_MOST_SPLIT_TERMS);
}

/* In cycles, at about three vector instructions in each. */
static inline int64_t sw_layer_cost(const sw_conv_params *p, sw_form form, int64_t steps) {
  const int each = form == SPLIT ? 4 : HAS_VNNI ? 1 : form == PAIRS ? 2 : 4;
  return sw_elements(&p->out) * (steps * each + 12) / (3 * LANES);
}

/* What to XOR an int8 value with for QUADS: one makes it 128 + x, and the other 127 - x. */
enum { RAISED = 0x80, MIRRORED = 0x7F };

/* The bias of one vector of the filters, from `lane` on. */
static inline void sw_pack_bias(const sw_filters *f, int32_t lane, sw_form form, sw_vector *bias) {
  const int32_t first = f->first + lane, count = sw_min(LANES, f->count - lane);
  memset(bias, 0, (size_t)sw_bias_vectors(form) * sizeof *bias);
  if (form != SPLIT) {
    if (f->p->bias.data)
      memcpy(bias, (const int32_t *)f->p->bias.data + first, 4 * (size_t)sw_max(count, 0));
    return;
  }
  int64_t parts[4][LANES / 2] = {{0}};
  for (int32_t i = 0; i < count; ++i) {
    parts[i % 2][i / 2] = ((const int64_t *)f->p->bias.data)[first + i];
    parts[2 + i % 2][i / 2] =
        sw_max(((const int8_t *)f->p->shift.data)[first + i] - SW_SPARE_BITS, 0);
  }
  memcpy(bias, parts, sizeof parts);
}

/* One step of that vector, from 2 or 4 columns. For QUADS, `flips` says what each value is XORed
 * with. The bias makes up for whatever the form does to the values. */
static inline void sw_pack_step(const sw_column *columns, const uint8_t *flips, int32_t lane,
                                sw_form form, sw_vector *step, sw_vector *bias) {
  if (form == PAIRS || form == SPLIT) {
    int16_t pairs[LANES][2];
    for (int i = 0; i < LANES; ++i)
      pairs[i][0] = columns[0].at[lane + i], pairs[i][1] = columns[1].at[lane + i];
    *step = sw_load(pairs);
    return;
  }
  sw_vector weights = sw_splat(0), masks = weights;
  for (int k = 3; k >= 0; --k) {
    sw_vector weight = sw_column_lanes(&columns[k], lane), excess;
    if (form == MASKED) {
      const sw_vector mask = VEC(srai_epi32)(weight, 31);
      masks = VEC(slli_epi32)(masks, 8) | VEC(srli_epi32)(mask, 24);
      excess = weight & mask, weight = VEC(abs_epi32)(weight);
    } else {
      const int is_mirrored = flips && flips[k] == MIRRORED;
      weight = is_mirrored ? VEC(sub_epi32)(sw_splat(0), weight) : weight;
      excess = VEC(mullo_epi32)(weight, sw_splat(is_mirrored ? MIRRORED : RAISED));
    }
    weights = VEC(slli_epi32)(weights, 8) | (weight & sw_splat(255));
    *bias = VEC(sub_epi32)(*bias, excess);
  }
  step[0] = weights;
  if (form == MASKED)
    step[1] = masks;
}

#endif
