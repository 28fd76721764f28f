/* The cache of a dense layer: for each panel of channels, its weights in the order of its steps. */
#ifndef SW_X86_PANELS_H
#define SW_X86_PANELS_H

#include "band.h"
#include "matching.h"
#include "output.h"
#include "phases.h"

/* A filter is `count` runs of `length` values that are contiguous in a band. */
typedef struct {
  int32_t count, length, taps, steps;
} sw_runs;

/* Values are shuffled for a whole tile at a time, as [piece][row]. */
#define SHUFFLED_ROWS sw_tile_rows(QUADS, PANEL_VECTORS)

/* One vector of values for matched weights: its place in a filter, and how to shuffle it. */
typedef struct {
  sw_vector order, flips;
  int32_t run, offset;
} sw_piece;

typedef struct {
  sw_output output;
  sw_vector bias[2 * PANEL_VECTORS];
  int32_t vectors, step_count;
  /* If there are any, the weights are matched, and the steps are offsets into shuffled pieces. */
  int32_t piece_count;
  /* This and the following panels that have the same pieces. */
  int32_t sharers;
  sw_vector weights[];
} sw_panel;

/* Where the cache holds what. Matching may take twice the steps and the pieces. */
typedef struct {
  sw_form form;
  sw_runs runs;
  /* Of a panel, and the panels of a group. */
  int32_t channels, count;
  int32_t most_pieces;
  /* From a panel's start, in bytes. */
  int64_t pieces_at, steps_at, bytes;
} sw_panels;

static inline sw_panels sw_panels_of(const sw_conv_params *p, const sw_conv_shape *s) {
  const sw_conv_axis *const last = p->kernel.count == 1 ? &s->h : &s->w;
  sw_panels a;
  a.form = sw_form_of(p);
  a.runs.taps = last->dilation == 1 ? last->taps : 1;
  a.runs.count = s->taps / a.runs.taps, a.runs.length = a.runs.taps * s->group_in;
  a.runs.steps = sw_is_wide(&p->x) ? sw_ceil_div(a.runs.length, 2) : sw_ceil_div(a.runs.length, 4);
  a.channels = a.form == SPLIT ? PANEL / 2 : PANEL;
  a.count = sw_ceil_div(s->group_out, a.channels);
  const int can_match = a.form == MASKED && a.runs.length >= WINDOW;
  a.most_pieces = can_match ? 2 * a.runs.count * sw_ceil_div(a.runs.length, VECTOR_BYTES) : 0;
  const int64_t steps = (int64_t)a.runs.count * a.runs.steps * sw_step_vectors(a.form);
  const int32_t vectors = sw_ceil_div(sw_min(s->group_out, a.channels), LANES);
  a.pieces_at = (int64_t)sizeof(sw_panel) + steps * vectors * VECTOR_BYTES;
  a.steps_at = a.pieces_at + a.most_pieces * (int64_t)sizeof(sw_piece);
  a.bytes = sw_aligned(a.steps_at + 4 * steps * can_match);
  return a;
}

/* The taps that a phase skips would have read the zero point. */
static inline void restore_zero_points(const sw_filters *f, const sw_phased *l, sw_vector *bias) {
  for (int32_t i = 0; i < l->s.d.taps * l->h.taps * l->w.taps * l->s.group_in; ++i) {
    const int32_t tap = i / l->s.group_in;
    if (sw_has_tap(l->h_taps, tap / l->w.taps % l->h.taps) &&
        sw_has_tap(l->w_taps, tap % l->w.taps))
      continue;
    sw_column column;
    sw_read_column(f, i, &column);
    for (int32_t lane = 0; lane < f->count; lane += LANES)
      bias[lane / LANES] =
          VEC(add_epi32)(bias[lane / LANES], VEC(mullo_epi32)(sw_column_lanes(&column, lane),
                                                              sw_splat(f->p->x_zero_point)));
  }
}

static inline sw_panel *sw_panel_after(const sw_panels *a, const void *panel, int32_t count) {
  return (sw_panel *)((uintptr_t)panel + (uintptr_t)(count * a->bytes));
}

static inline void start_panel(const sw_filters *f, const sw_phased *l, sw_form form,
                               sw_panel *panel) {
  if (f->p->multiplier.data)
    sw_pack_output(f, &panel->output);
  panel->vectors = sw_ceil_div(f->count, LANES), panel->step_count = panel->piece_count = 0;
  panel->sharers = 1;
  for (int32_t v = 0; v < panel->vectors; ++v)
    sw_pack_bias(f, v * LANES, form, panel->bias + v * sw_bias_vectors(form));
  if (l->down * l->across > 1 && f->p->x_zero_point)
    restore_zero_points(f, l, panel->bias);
}

/* The panel's filters are the columns' from `lane` on. */
static inline void add_step(sw_panel *panel, const sw_column *columns, int32_t lane,
                            const uint8_t *flips, sw_form form) {
  sw_vector *step =
      panel->weights + (ptrdiff_t)panel->step_count++ * panel->vectors * sw_step_vectors(form);
  for (int32_t v = 0; v < panel->vectors; ++v)
    sw_pack_step(columns, flips, lane + v * LANES, form, step + v * sw_step_vectors(form),
                 panel->bias + v);
}

/* `count` columns of a run, with zeros past its end. */
static inline void read_columns(const sw_filters *f, const sw_phased *l, const sw_runs *runs,
                                int32_t run, int32_t first, int32_t count, sw_column *columns) {
  for (int32_t i = first; i < first + count; ++i) {
    int32_t index = i < runs->length ? run * runs->length + i : -1;
    if (index >= 0 && l->down * l->across > 1)
      index = sw_layer_tap(l, index / l->s.group_in) * l->s.group_in + index % l->s.group_in;
    sw_read_column(f, index, columns++);
  }
}

static inline void pack_in_order(const sw_filters *f, const sw_phased *l, const sw_panels *a,
                                 sw_panel *panel) {
  const int32_t depth = 4 / f->p->x.element_bytes;
  start_panel(f, l, a->form, panel);
  for (int32_t run = 0; run < a->runs.count; ++run)
    for (int32_t step = 0; step < a->runs.steps; ++step) {
      sw_column columns[4];
      read_columns(f, l, &a->runs, run, step * depth, depth, columns);
      add_step(panel, columns, 0, NULL, a->form);
    }
}

/* One vector of a run's values. A window's steps after the fourth go in a second piece. */
static inline void pack_piece(const sw_filters *f, const sw_phased *l, const sw_panels *a,
                              int32_t run, int32_t offset, sw_panel *panel) {
  sw_piece *const pieces = (sw_piece *)((char *)panel + a->pieces_at);
  int32_t *const steps = (int32_t *)((char *)panel + a->steps_at);
  const int32_t first = panel->piece_count;
  for (int32_t at = 0; at < sw_min(VECTOR_BYTES, a->runs.length - offset); at += WINDOW) {
    /* The first is the zeros of a value that has no partner. */
    sw_column columns[1 + WINDOW], four[4];
    sw_read_column(f, -1, columns);
    read_columns(f, l, &a->runs, run, offset + at, WINDOW, columns + 1);
    const sw_matching m =
        sw_match(columns + 1, sw_min(WINDOW, a->runs.length - offset - at), f->count);
    for (int32_t step = 0; step < m.steps; ++step) {
      const int32_t index = first + step / 4, place = at + step % 4 * 4;
      if (index == panel->piece_count) {
        const sw_piece empty = {sw_splat(0), sw_splat(0), run, offset};
        pieces[panel->piece_count++] = empty;
      }
      memcpy((char *)&pieces[index].order + place, m.order + 4 * step, 4);
      memcpy((char *)&pieces[index].flips + place, m.flips + 4 * step, 4);
      for (int k = 0; k < 4; ++k)
        four[k] = columns[1 + m.order[4 * step + k]];
      steps[panel->step_count] = index * SHUFFLED_ROWS * VECTOR_BYTES + place;
      for (int32_t k = 0; k < panel->sharers; ++k)
        add_step(sw_panel_after(a, panel, k), four, k * PANEL, m.flips + 4 * step, QUADS);
    }
  }
}

/* Matches `count` panels as one, from a group's panel `index` on. Returns whether that is faster
 * than matching each half could be, or for a single panel, than MASKED. */
static inline int pack_matched(const sw_conv_params *p, const sw_phased *l, const sw_panels *a,
                               int32_t group, int32_t index, int32_t count, sw_panel *panel) {
  for (int32_t k = 0; k < count; ++k) {
    const sw_filters own = sw_filters_of(p, &l->s, group, (index + k) * PANEL, PANEL);
    start_panel(&own, l, QUADS, sw_panel_after(a, panel, k));
    sw_panel_after(a, panel, k)->sharers = count - k;
  }
  const sw_filters f = sw_filters_of(p, &l->s, group, index * PANEL, count * PANEL);
  for (int32_t run = 0; run < a->runs.count; ++run)
    for (int32_t offset = 0; offset < a->runs.length; offset += VECTOR_BYTES)
      pack_piece(&f, l, a, run, offset, panel);
  /* A thread may start at any of them. */
  for (int32_t k = 1; k < count; ++k) {
    char *const to = (char *)sw_panel_after(a, panel, k);
    ((sw_panel *)to)->piece_count = panel->piece_count;
    memcpy(to + a->pieces_at, (char *)panel + a->pieces_at, panel->piece_count * sizeof(sw_piece));
    memcpy(to + a->steps_at, (char *)panel + a->steps_at, 4 * (size_t)panel->step_count);
  }
  /* About the times of a vector's step in each form, and of a piece. */
  const int64_t quads = 10, masked = 13, piece = 20;
  const int64_t vectors = sw_ceil_div(f.count, LANES),
                fewest = vectors * a->runs.count * a->runs.steps;
  return quads * vectors * panel->step_count + piece * panel->piece_count <
         (count > 1 ? quads * fewest + piece * a->most_pieces : masked * fewest);
}

/* As [phase][group][panel]. */
static inline int64_t sw_pack_panels(const sw_conv_params *p, void *memory) {
  sw_phased l;
  sw_select_phase(p, 0, &l);
  const sw_panels a = sw_panels_of(p, &l.s);
  const int32_t groups = l.down * l.across * l.s.groups;
  /* Weights are of much the same size throughout a layer, so what has failed is seldom tried. */
  int32_t tries = !HAS_VNNI && a.most_pieces ? 4 : 0, sharers = MOST_SHARERS;
  for (int32_t i = 0; memory && i < groups * a.count;) {
    const int32_t group = i / a.count % l.s.groups, index = i % a.count,
                  count = sw_min(sharers, a.count - index);
    sw_panel *const panel = sw_panel_after(&a, memory, i);
    sw_select_phase(p, i / a.count / l.s.groups, &l);
    if (tries > 0 && pack_matched(p, &l, &a, group, index, count, panel)) {
      i += count, ++tries;
    } else if (tries > 0 && count > 1) {
      sharers = (count + 1) / 2;
    } else {
      const sw_filters f = sw_filters_of(p, &l.s, group, index * a.channels, a.channels);
      pack_in_order(&f, &l, &a, panel);
      ++i, --tries;
    }
  }
  return a.bytes * groups * a.count;
}

#endif
