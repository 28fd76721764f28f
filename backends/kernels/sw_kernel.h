/* The types of every kernel's interface.
 *
 * An op's parameter struct and prototypes are generated from its declaration, into sw_ops.h:
 *
 *   sw_<op>_check        validates the parameters and gives the result's shape
 *   sw_<op>_<set>_plan   cuts the work into independent items, or declines it
 *   sw_<op>_<set>        computes items [begin, end)
 *
 * <set> is the folder that holds the file. The portable kernel has the check and never declines.
 * A check assumes the declared dtypes, and the other two a checked call whose result is not empty.
 * A target's table.py lists its kernels, best first, and says in Python which calls each takes. On
 * a host the plan says the same at run time. In firmware a kernel gets only the calls that it
 * takes. Kernels allocate nothing, keep no state and read nothing past a buffer.
 *
 * A host's kernel that is declared with `caches` has one more function, for calls that it plans:
 *
 *   int64_t sw_<op>_<set>_cache(const params *p, void *memory)
 *
 * Given NULL, it returns the bytes that it needs, or -1 to decline these constants. Otherwise it
 * fills `memory`, which is aligned as scratch is. What it writes depends on the call's constants,
 * scalars and channel counts alone, never on a size that may be dynamic. The kernel gets that
 * memory as its second argument, `const void *cached`. The constants are the operands that are
 * constant in every call of the op, such as weights, and never its activations, state or mask.
 *
 * A host's kernel that is declared with `has_order` says which pixels its items write:
 *
 *   sw_order sw_<op>_<set>_order(const params *p)
 *
 * A host may then hold only some pixels of its result, or of an input that it reads pixel by
 * pixel. So it touches no others of them than its items' own.
 *
 * A host checks and plans a call again only when a shape or an address changes. So a plan reads no
 * values but constants. Nor does a check of Stagewise's, unless its op has an index tensor or is
 * `expression`; those, and users' checks, run every time. */
#ifndef SW_KERNEL_H
#define SW_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#if __STDC_HOSTED__
#include <string.h>
#elif defined(__GNUC__)
/* A freestanding build has no string.h, and would call the library even to move four bytes. */
#define memcpy __builtin_memcpy
#define memset __builtin_memset
#else
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
#endif

/* A C library for Thumb-2 comes built to copy unaligned words, whatever this build's options. */
#if defined(__thumb2__) && (defined(SW_PLAIN_LOOPS) || !defined(__ARM_FEATURE_UNALIGNED))
/* Volatile, or a compiler would turn the loops back into a call. */
static inline void sw_aligned_copy(void *destination, const void *source, size_t bytes) {
  typedef volatile uint32_t __attribute__((may_alias)) word;
  volatile char *to = destination;
  const char *from = source;
  if (((uintptr_t)to | (uintptr_t)from) % 4 == 0)
    for (; bytes >= 4; bytes -= 4, to += 4, from += 4)
      *(word *)to = *(const word *)from;
  while (bytes--)
    *to++ = *from++;
}
#undef memcpy
#define memcpy sw_aligned_copy
#endif

/* Stops a checked build. Emulators let some misaligned accesses pass that a chip does not. */
#ifdef SW_CHECKED
#define SW_IS_CHECKED 1
#define SW_ASSERT(condition) ((condition) ? (void)0 : __builtin_trap())
#else
#define SW_IS_CHECKED 0
#define SW_ASSERT(condition) ((void)0)
#endif
#define SW_ASSERT_ALIGNED(pointer, bytes) SW_ASSERT((uintptr_t)(pointer) % (bytes) == 0)

/* C99 has no static_assert. */
#define SW_STATIC_ASSERT(condition) extern char sw_static_assert[(condition) ? 1 : -1]

#define SW_MAX_RANK 8
/* On a host, scratch is aligned to this, and tensors only to their element size. In firmware,
 * tensors are aligned to 16 bytes, and scratch and packed weights as the target declares. */
#define SW_SCRATCH_ALIGNMENT 64

/* Stagewise's own kernels may not rely on the entries from `count` on. For others they are 0. */
typedef struct {
  int32_t count;
  int32_t at[SW_MAX_RANK];
} sw_ints;
typedef struct {
  int32_t count;
  float at[SW_MAX_RANK];
} sw_floats;

/* Contiguous, and of fewer than 2^31 bytes. */
typedef struct {
  void *data;
  sw_ints shape;
  int16_t element_bytes;
  /* Only for an op that declares it: axis 1 of 4 is innermost in memory. */
  int16_t channels_last;
} sw_tensor;

typedef struct {
  int32_t count;
  const sw_tensor *at;
} sw_tensors;

typedef struct {
  /* Negative when the kernel declines these parameters. */
  int32_t items;
  /* Roughly the cycles of all items together, to decide whether threads pay. */
  int64_t cost;
  /* For each thread. */
  int64_t scratch_bytes;
} sw_plan;

/* Each run of `items` items writes the next `pixels` pixels of the result, or all that are left. A
 * pixel is the whole of the last axis. `pixels` is 0 if the items go in any other order. */
typedef struct {
  int32_t items, pixels;
} sw_order;

/* In a check: returns the text of the requirement when it does not hold. */
#define SW_REQUIRE(condition, text)                                                                \
  do {                                                                                             \
    if (!(condition))                                                                              \
      return text;                                                                                 \
  } while (0)
#define SW_PASS_ON(check)                                                                          \
  do {                                                                                             \
    const char *problem = (check);                                                                 \
    if (problem)                                                                                   \
      return problem;                                                                              \
  } while (0)

static inline sw_plan sw_work(int32_t items, int64_t cost) {
  sw_plan plan = {items, cost, 0};
  return plan;
}
static inline sw_plan sw_decline(void) { return sw_work(-1, 0); }
/* For a set that only firmware has. A checked build asserts that its table.py gave the call
 * this much scratch, and no other build spends time on working it out. */
#define SW_WORK_WITH_SCRATCH(items, bytes) ((sw_plan){(items), 0, SW_IS_CHECKED ? (bytes) : 0})

static inline int32_t sw_min(int32_t a, int32_t b) { return a < b ? a : b; }
static inline int32_t sw_max(int32_t a, int32_t b) { return a > b ? a : b; }
static inline int32_t sw_ceil_div(int32_t a, int32_t b) { return a / b + (a % b > 0); }

/* The product of the sizes of axes [first, last). */
static inline int32_t sw_product(const sw_ints *shape, int32_t first, int32_t last) {
  int32_t product = 1;
  for (int32_t axis = first; axis < last; ++axis)
    product *= shape->at[axis];
  return product;
}

static inline int32_t sw_elements(const sw_tensor *tensor) {
  return sw_product(&tensor->shape, 0, tensor->shape.count);
}

static inline int32_t sw_last_size(const sw_tensor *tensor) {
  return tensor->shape.at[tensor->shape.count - 1];
}

/* As broadcasting sees it: axis 0 is the last, and missing axes have a size of 1. */
static inline int32_t sw_size_from_end(const sw_tensor *tensor, int32_t axis) {
  return axis < tensor->shape.count ? tensor->shape.at[tensor->shape.count - 1 - axis] : 1;
}

/* A place in a tensor of int8 or int16 activations. */
typedef struct {
  char *data;
  int32_t bytes;
} sw_values;

static inline sw_values sw_values_at(const sw_tensor *tensor, int32_t index) {
  const sw_values values = {(char *)tensor->data + index * tensor->element_bytes,
                            tensor->element_bytes};
  return values;
}

static inline int32_t sw_get(sw_values values, int32_t i) {
  return values.bytes == 1 ? ((const int8_t *)values.data)[i] : ((const int16_t *)values.data)[i];
}

static inline void sw_put(sw_values values, int32_t i, int32_t value) {
  if (values.bytes == 1)
    ((int8_t *)values.data)[i] = (int8_t)value;
  else
    ((int16_t *)values.data)[i] = (int16_t)value;
}

static inline int sw_is_wide(const sw_tensor *tensor) { return tensor->element_bytes == 2; }

static inline const char *sw_check_same_type(const sw_tensor *a, const sw_tensor *b) {
  SW_REQUIRE(a->element_bytes == b->element_bytes, "its activations must have one type");
  return NULL;
}

/* A computed size, or -1, which the caller refuses, when it does not fit. */
static inline int32_t sw_size(int64_t size) {
  return size < 0 || size > INT32_MAX ? -1 : (int32_t)size;
}

/* `sw_size` of `start` times a list of positive sizes. */
static inline int32_t sw_size_times(int32_t start, const sw_ints *sizes) {
  for (int32_t i = 0; i < sizes->count && start > 0; ++i)
    start = sw_size((int64_t)start * sizes->at[i]);
  return start;
}

/* Whether a list has `count` entries, each at least `least`. */
static inline int sw_all_from(const sw_ints *list, int32_t count, int32_t least) {
  for (int32_t i = 0; i < list->count; ++i)
    if (list->at[i] < least)
      return 0;
  return list->count == count;
}

#endif
