/* Tensors of int32 or int64 indices. */
#ifndef SW_INDICES_H
#define SW_INDICES_H

#include "sw_kernel.h"

static inline int64_t sw_index(const sw_tensor *indices, int32_t i) {
  return indices->element_bytes == 4 ? ((const int32_t *)indices->data)[i]
                                     : ((const int64_t *)indices->data)[i];
}

static inline const char *sw_check_indices(const sw_tensor *indices, int32_t least, int32_t size) {
  for (int32_t i = 0, count = sw_elements(indices); i < count; ++i)
    SW_REQUIRE(sw_index(indices, i) >= least && sw_index(indices, i) < size,
               "an index is out of range");
  return NULL;
}

/* The shape of one row of `table` for each index. */
static inline const char *sw_lookup_shape(const sw_tensor *indices, const sw_tensor *table,
                                          sw_ints *shape) {
  *shape = indices->shape;
  SW_REQUIRE(table->shape.count == 2 && shape->count < SW_MAX_RANK, "the table must be a matrix");
  shape->at[shape->count++] = table->shape.at[1];
  return sw_check_indices(indices, 0, table->shape.at[0]);
}

#endif
