/* The products that VNNI has one instruction for, at either width. */

/* Adds each lane's two products of int16. */
SW_INLINE sw_vector sw_dot_pairs(sw_vector sums, sw_vector x, sw_vector weight) {
  return VEC(add_epi32)(sums, VEC(madd_epi16)(x, weight));
}

/* Adds each lane's four products of bytes. Here, each two must add up to an int16. */
SW_INLINE sw_vector sw_dot_quads(sw_vector sums, sw_vector unsigned_bytes, sw_vector signed_bytes) {
  return sw_dot_pairs(sums, VEC(maddubs_epi16)(unsigned_bytes, signed_bytes), VEC(set1_epi16)(1));
}
