/* Squaring by a triangle of rows, in several shapes. Each equals GMP's mpn_sqr. */
#include <stddef.h>
#include <string.h>

typedef unsigned long long limb;
typedef unsigned __int128 wide;

static void double_and_add_squares(limb *r, const limb *a, size_t n) {
  limb below = 0, carry = 0;
  for (size_t i = 0; i < n; i++, r += 2) {
    limb low = r[0], high = r[1];
    wide square = (wide)a[i] * a[i];
    r[0] = __builtin_addcll(low << 1 | below, square, carry, &carry);
    r[1] = __builtin_addcll(high << 1 | low >> 63, square >> 64, carry, &carry);
    below = high >> 63;
  }
}

/* Its last row is empty. */
void sqr_indices(limb *r, const limb *a, size_t n) {
  memset(r, 0, n * sizeof *r);
  for (size_t i = 0; i < n; i++) {
    limb carry = 0;
    for (size_t j = i + 1; j < n; j++) {
      wide t = (wide)a[i] * a[j] + r[i + j] + carry;
      r[i + j] = t, carry = t >> 64;
    }
    r[i + n] = carry;
  }
  double_and_add_squares(r, a, n);
}

void sqr_ints(limb *r, const limb *a, int n) {
  memset(r, 0, 2 * n * sizeof *r);
  for (int i = 0; i < n - 1; i++) {
    limb m = a[i], carry = 0;
    for (int j = i + 1; j < n; j++) {
      wide t = (wide)m * a[j] + carry + r[i + j];
      r[i + j] = t, carry = t >> 64;
    }
    r[i + n] = carry;
  }
  double_and_add_squares(r, a, n);
}

static limb row(limb *r, const limb *a, long n, limb m, int adds) {
  limb carry = 0;
  while (n--) {
    wide t = (wide)*a++ * m + (adds ? *r : 0) + carry;
    *r++ = t, carry = t >> 64;
  }
  return carry;
}

void sqr_rows(limb *r, const limb *a, long n) {
  limb *to = r + 1;
  const limb *from = a;
  r[0] = r[2 * n - 1] = 0;
  if (n > 1) {
    to[n - 1] = row(to, from + 1, n - 1, *from, 0);
    for (long left = n - 2; left > 0; left--) {
      to += 2, from++;
      to[left] = row(to, from + 1, left, *from, 1);
    }
  }
  double_and_add_squares(r, a, n);
}

void sqr_growing_rows(limb *r, const limb *a, size_t n) {
  memset(r, 0, 2 * n * sizeof *r);
  for (size_t i = 1; i < n; i++) r[2 * i] = row(r + i, a, i, a[i], 1);
  double_and_add_squares(r, a, n);
}

void sqr_adding_carries(limb *r, const limb *a, size_t n) {
  memset(r, 0, 2 * n * sizeof *r);
  for (size_t i = 0; i + 1 < n; i++) r[i + n] += row(r + 2 * i + 1, a + i + 1, n - 1 - i, a[i], 1);
  double_and_add_squares(r, a, n);
}
