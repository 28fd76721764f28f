/* The loops of an op with two inputs that broadcast. An item is an element. A kernel first defines:
 *
 *   constants   what it works out once for a call
 *   combine     a vector of results from one of each input, for values of `bytes` bytes */
#ifndef SW_X86_BINARY_H
#define SW_X86_BINARY_H

enum { MOST_PERIOD = 4096 };

/* An input, over a run of the result. One that repeats is read from a copy of its period, which
 * goes on for one more vector, so that short rows need no tails. */
typedef struct {
  const char *data;
  size_t at, step, period;
} source;

static inline source source_of(const sw_tensor *x, const sw_walk *walk, int which, int repeats,
                               char *copy) {
  const int32_t bytes = x->element_bytes;
  const sw_values values = sw_values_at(x, walk->offset[which]);
  if (!walk->stride[which][0]) {
    const int32_t value = sw_get(values, 0);
    sw_store(copy, bytes == 1 ? VEC(set1_epi8)((int8_t)value) : VEC(set1_epi16)((int16_t)value));
    return (source){copy, 0, 0, 1};
  }
  if (!repeats)
    return (source){values.data, 0, VECTOR_BYTES, SIZE_MAX};
  const int32_t period = walk->size[0] * bytes, at = walk->index[0] * bytes;
  for (int32_t done = 0; done < period + VECTOR_BYTES; done += period)
    sw_copy(copy + done, values.data - at, sw_min(period, period + VECTOR_BYTES - done), 0);
  return (source){copy, (size_t)at, (size_t)(VECTOR_BYTES % period), (size_t)period};
}

SW_INLINE sw_vector next_vector(source *s) {
  const sw_vector values = sw_load(s->data + s->at);
  s->at += s->step;
  s->at = s->at >= s->period ? s->at - s->period : s->at;
  return values;
}

static sw_vector last_bytes(const char *from, size_t bytes) {
  sw_vector values = sw_splat(0);
  sw_copy((char *)&values, from, (ptrdiff_t)bytes, 0);
  return values;
}

SW_INLINE sw_vector last_vector(source s, size_t bytes) {
  return s.period == SIZE_MAX ? last_bytes(s.data + s.at, bytes) : sw_load(s.data + s.at);
}

SW_INLINE void run(const constants *k, source a, source b, char *out, size_t length, int bytes) {
  size_t i = 0;
  if (a.period == SIZE_MAX && b.period == SIZE_MAX) {
    for (; i + VECTOR_BYTES <= length; i += VECTOR_BYTES)
      sw_store(out + i, combine(k, sw_load(a.data + i), sw_load(b.data + i), bytes));
    a.at = b.at = i;
  }
  for (; i + VECTOR_BYTES <= length; i += VECTOR_BYTES)
    sw_store(out + i, combine(k, next_vector(&a), next_vector(&b), bytes));
  if (i < length) {
    const sw_vector last =
        combine(k, last_vector(a, length - i), last_vector(b, length - i), bytes);
    sw_copy(out + i, (const char *)&last, (ptrdiff_t)(length - i), 0);
  }
}

SW_INLINE void sw_binary(const constants *k, const sw_tensor *a, const sw_tensor *b,
                         const sw_tensor *out, int32_t begin, int32_t end) {
  char copies[2][MOST_PERIOD + VECTOR_BYTES];
  const int32_t bytes = out->element_bytes;
  sw_walk walk;
  sw_broadcast_walk(&walk, a, b, out);
  /* Where one input repeats a row and the other goes on, a run spans two axes. */
  const int32_t width = walk.size[0];
  const int spans =
      walk.rank > 1 && width * bytes <= MOST_PERIOD && walk.stride[0][0] && walk.stride[1][0];
  for (sw_walk_seek(&walk, begin); begin < end; sw_walk_next_row(&walk)) {
    const int32_t rows = spans ? walk.size[1] - walk.index[1] : 1;
    const int32_t count = sw_min(rows * width - walk.index[0], end - begin);
    const source left = source_of(a, &walk, 0, spans && !walk.stride[0][1], copies[0]);
    const source right = source_of(b, &walk, 1, spans && !walk.stride[1][1], copies[1]);
    if (bytes == 1)
      run(k, left, right, (char *)out->data + begin, (size_t)count, 1);
    else
      run(k, left, right, (char *)out->data + 2 * begin, 2 * (size_t)count, 2);
    begin += count;
    walk.index[1] += rows - 1;
    for (int which = 0; which < 2; ++which)
      walk.offset[which] += (rows - 1) * walk.stride[which][1];
  }
}

#endif
