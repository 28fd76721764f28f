/* A layer whose weights are floats of `WEIGHT_BYTES`, which it reads in place. */
#include "float_rows.h"

/* A panel is whole blocks of the file's layout. */
FLOAT_INLINE floats load_weights(const char *panel, ptrdiff_t depth, ptrdiff_t k, int lane) {
  const void *at =
      panel + ((lane / FLOAT_BLOCK * depth + k) * FLOAT_BLOCK + lane % FLOAT_BLOCK) * WEIGHT_BYTES;
  if (FLOAT_LANES < FLOAT_BLOCK && lane % FLOAT_BLOCK == 0)
    __builtin_prefetch((const void *)((uintptr_t)at + 1024));
  return WEIGHT_BYTES == 2 ? floats_load_halves(at) : floats_load(at);
}
#define PANEL_VECTOR(j, k, v, vectors) load_weights((j)->panel, (j)->depth, k, (v) * FLOAT_LANES)
#include "floats/product.h"

/* Between output stages. */
#define BLOCK_ROWS (4 * FLOAT_TILE_ROWS)

static int32_t panel_count(const sw_float_conv_params *p) {
  return sw_ceil_div(sw_last_size(&p->out) / p->groups, FLOAT_PANEL);
}

sw_plan SW_PLAN(const sw_float_conv_params *p) {
  const int32_t *packed = p->weight.shape.at;
  const int64_t pitch = odd_lines(4LL * packed[3]);
  const sw_plan plan = {sw_grid_items(float_grid(p, panel_count(p))),
                        (int64_t)sw_elements(&p->out) * (packed[3] + 8) / (2 * FLOAT_LANES),
                        band_rows(p, pitch, 0) * pitch};
  const int takes =
      p->weight.element_bytes == WEIGHT_BYTES && packed[4] == FLOAT_BLOCK && packed[5] == 1;
  return takes && plan.scratch_bytes <= INT32_MAX ? plan : sw_decline();
}

/* One panel, from `channel` on, over the band of `rows` from `top`. */
static void run_panel(const sw_float_conv_params *p, float_product j, int32_t top, int32_t rows,
                      int32_t channel, int32_t channels) {
  floats sums[BLOCK_ROWS * FLOAT_VECTORS];
  const float *const bias = (const float *)p->bias.data + channel, *const band = j.a;
  j.out = (float *)sums, j.out_pitch = FLOAT_PANEL;
  for (int32_t done = 0; done < rows; done += BLOCK_ROWS) {
    const int32_t count = sw_min(rows - done, BLOCK_ROWS);
    const float_block block = {sums, FLOAT_VECTORS, top + done, count, channel, channels};
    FLOATS_FOR_EACH(channels, {
      const floats first = floats_load_some(bias + i, n, 0);
      for (int32_t r = 0; r < count; ++r)
        sums[r * FLOAT_VECTORS + i / FLOAT_LANES] = first;
    });
    j.a = band + done * j.a_pitch;
    multiply_panel(&j, count, whole_vectors(channels));
    store_block(p, block);
  }
}

void SW_KERNEL(const sw_float_conv_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_params conv = sw_float_geometry(p);
  const sw_conv_shape s = sw_float_shape_of(&conv);
  const int32_t panels = panel_count(p), most = band_rows(p, odd_lines(4LL * s.chunks), 0);
  float_product j = {scratch, NULL, NULL, odd_lines(4LL * s.chunks) / 4, 0, s.chunks, 1};
  while (begin < end) {
    sw_part part = sw_next_part(float_grid(p, panels), &begin, end);
    for (int32_t rows; part.row < part.row_end; part.row += rows) {
      rows = sw_band_rows(&part, row_count(p), most);
      for (int32_t i = part.panel; i < part.panel_end; ++i) {
        const int32_t group = i / panels, first = i % panels * FLOAT_PANEL;
        for (int32_t r = 0; (i == part.panel || first == 0) && r < rows; ++r)
          sw_conv_gather(&conv, &s, part.row + r, group, (char *)scratch + 4 * r * j.a_pitch);
        j.panel = (const char *)p->weight.data +
                  ((ptrdiff_t)group * s.blocks * FLOAT_BLOCK + first) * s.chunks * WEIGHT_BYTES;
        run_panel(p, j, part.row, rows, group * s.group_out + first,
                  sw_min(FLOAT_PANEL, s.group_out - first));
      }
    }
  }
}
