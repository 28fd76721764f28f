/* The instructions of a tile's step, for the set whose header includes this.
 *
 * A tile leaves few registers. Given intrinsics, compilers reorder its sums, copy them and spill
 * them, so those that update a sum are in assembly. SW_INTRINSICS builds what they stand for. */

#ifdef SW_INTRINSICS
#define SW_KEEP(vector) ((void)0)
#define SW_UPDATE(sums, intrinsic, ...) ((sums) = (intrinsic))
#else
/* Has a vector in a register here. */
#define SW_KEEP(vector) __asm__ volatile("" : "+" REGISTER(vector))
#define SW_UPDATE(sums, intrinsic, instruction, ...)                                               \
  __asm__ volatile(instruction : "+" REGISTER(sums) : __VA_ARGS__)
#endif

SW_INLINE sw_vector sw_add_to(sw_vector sums, sw_vector terms) {
  SW_UPDATE(sums, VEC(add_epi32)(sums, terms), "vpaddd %1, %0, %0", REGISTER(terms));
  return sums;
}

/* It leaves the mask in memory. */
SW_INLINE sw_vector sw_xor_with(sw_vector values, const sw_vector *mask) {
#ifdef SW_INTRINSICS
  return values ^ *mask;
#else
  sw_vector result;
  __asm__(XOR " %2, %1, %0" : "=" REGISTER(result) : REGISTER(values), "m"(*mask));
  return result;
#endif
}

/* Adds each lane's two products of int16. */
SW_INLINE sw_vector sw_dot_pairs(sw_vector sums, sw_vector x, sw_vector weight) {
#if HAS_VNNI
  SW_UPDATE(sums, VNNI(dpwssd)(sums, x, weight), ENCODING "vpdpwssd %2, %1, %0", REGISTER(x),
            REGISTER(weight));
  return sums;
#else
  return sw_add_to(sums, VEC(madd_epi16)(x, weight));
#endif
}

/* Adds each lane's four products of bytes. Without VNNI, each two must add up to an int16. */
SW_INLINE sw_vector sw_dot_quads(sw_vector sums, sw_vector unsigned_bytes, sw_vector signed_bytes) {
#if HAS_VNNI
  SW_UPDATE(sums, VNNI(dpbusd)(sums, unsigned_bytes, signed_bytes), ENCODING "vpdpbusd %2, %1, %0",
            REGISTER(unsigned_bytes), REGISTER(signed_bytes));
  return sums;
#else
  return sw_dot_pairs(sums, VEC(maddubs_epi16)(unsigned_bytes, signed_bytes), VEC(set1_epi16)(1));
#endif
}
