/* Pairs of limb loops, which flagmir may fuse. */
#include <stddef.h>

typedef unsigned long long limb;
typedef unsigned __int128 wide;

static limb mul_1(limb *r, const limb *a, size_t n, limb m) {
  limb c = 0;
  for (size_t i = 0; i < n; i++) {
    wide t = (wide)a[i] * m + c;
    r[i] = t, c = t >> 64;
  }
  return c;
}

static limb addmul_1(limb *r, const limb *a, size_t n, limb m) {
  limb c = 0;
  for (size_t i = 0; i < n; i++) {
    wide t = (wide)a[i] * m + r[i] + c;
    r[i] = t, c = t >> 64;
  }
  return c;
}

static limb add_n(limb *r, const limb *a, const limb *b, size_t n) {
  limb c = 0;
  for (size_t i = 0; i < n; i++) r[i] = __builtin_addcll(a[i], b[i], c, &c);
  return c;
}

static limb sub_n(limb *r, const limb *a, const limb *b, size_t n) {
  limb c = 0;
  for (size_t i = 0; i < n; i++) r[i] = __builtin_subcll(a[i], b[i], c, &c);
  return c;
}

/* r = a * x + b * y. Returns the two high limbs' sum. */
limb linear(limb *r, const limb *a, const limb *b, size_t n, limb x, limb y) {
  limb high = mul_1(r, a, n, x);
  return high + addmul_1(r, b, n, y);
}

/* sum = a + b, and then difference = a - b. Returns twice the carry plus the borrow. */
limb butterfly(limb *sum, limb *difference, const limb *a, const limb *b, size_t n) {
  limb carry = add_n(sum, a, b, n);
  return 2 * carry + sub_n(difference, a, b, n);
}
