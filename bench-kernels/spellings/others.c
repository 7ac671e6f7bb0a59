/* More of a bignum library, each function with the type and the meaning of GMP's `mpn_` function of its name. */
#include <stddef.h>
#include <stdint.h>

typedef uint64_t limb;
typedef unsigned __int128 wide;

limb lshift(limb *r, const limb *a, size_t n, unsigned count) {
  limb out = a[n - 1] >> (64 - count);
  for (size_t i = n - 1; i > 0; i--) r[i] = a[i] << count | a[i - 1] >> (64 - count);
  r[0] = a[0] << count;
  return out;
}

limb rshift(limb *r, const limb *a, size_t n, unsigned count) {
  limb low = a[0], out = low << (64 - count);
  for (size_t i = 1; i < n; i++) {
    limb high = a[i];
    r[i - 1] = low >> count | high << (64 - count);
    low = high;
  }
  r[n - 1] = low >> count;
  return out;
}

void com(limb *r, const limb *a, size_t n) {
  while (n--) *r++ = ~*a++;
}

limb add_nc(limb *r, const limb *a, const limb *b, size_t n, limb carry) {
  for (size_t i = 0; i < n; i++) {
    limb sum = a[i] + carry;
    carry = sum < carry;
    r[i] = sum += b[i];
    carry += sum < b[i];
  }
  return carry;
}

limb sec_add_1(limb *r, const limb *a, size_t n, limb addend) {
  for (size_t i = 0; i < n; i++) {
    r[i] = a[i] + addend;
    addend = r[i] < addend;
  }
  return addend;
}

limb cnd_sub_n(limb condition, limb *r, const limb *a, const limb *b, size_t n) {
  limb mask = -(limb)(condition != 0), borrow = 0;
  for (size_t i = 0; i < n; i++) {
    wide t = (wide)a[i] - (b[i] & mask) - borrow;
    r[i] = t, borrow = (limb)(t >> 64) & 1;
  }
  return borrow;
}

void cnd_swap(limb condition, limb *a, limb *b, size_t n) {
  limb mask = -(limb)(condition != 0);
  for (size_t i = 0; i < n; i++) {
    limb x = a[i], y = b[i], change = (x ^ y) & mask;
    a[i] = x ^ change, b[i] = y ^ change;
  }
}

limb addlsh2_n(limb *r, const limb *a, const limb *b, size_t n) {
  wide t = 0;
  for (size_t i = 0; i < n; i++) {
    t += (wide)a[i] + ((wide)b[i] << 2);
    r[i] = t, t >>= 64;
  }
  return t;
}

limb sublsh1_n(limb *r, const limb *a, const limb *b, size_t n) {
  limb below = 0, borrow = 0;
  for (size_t i = 0; i < n; i++) {
    limb y = b[i], twice = y << 1 | below, difference;
    below = y >> 63;
    borrow = __builtin_sub_overflow(a[i], twice, &difference) | __builtin_sub_overflow(difference, borrow, &r[i]);
  }
  return borrow + below;
}

limb rsh1add_n(limb *r, const limb *a, const limb *b, size_t n) {
  wide t = (wide)a[0] + b[0];
  limb out = t & 1, last = t;
  for (size_t i = 1; i < n; i++) {
    t = (wide)a[i] + b[i] + (limb)(t >> 64);
    r[i - 1] = last >> 1 | (limb)t << 63;
    last = t;
  }
  r[n - 1] = t >> 1;
  return out;
}

limb mul_1c(limb *r, const limb *a, size_t n, limb m, limb carry) {
  for (const limb *end = a + n; a != end; a++) {
    wide t = (wide)*a * m + carry;
    *r++ = t, carry = t >> 64;
  }
  return carry;
}

limb mul_2(limb *r, const limb *a, size_t n, const limb *b) {
  limb first = b[0], second = b[1], low = 0, high = 0;
  for (size_t i = 0; i < n; i++) {
    limb x = a[i];
    wide t = (wide)x * first + low;
    r[i] = t;
    t = (wide)x * second + (limb)(t >> 64) + high;
    low = t, high = t >> 64;
  }
  r[n] = low;
  return high;
}

limb bdiv_dbm1c(limb *r, const limb *a, size_t n, limb m, limb h) {
  for (size_t i = 0; i < n; i++) {
    wide t = (wide)a[i] * m;
    limb borrow = h < (limb)t;
    r[i] = h -= (limb)t;
    h -= (limb)(t >> 64) + borrow;
  }
  return h;
}

static inline limb add_row(limb *r, const limb *a, size_t n, limb m) {
  limb carry = 0;
  for (size_t i = 0; i < n; i++) {
    wide t = (wide)a[i] * m + r[i] + carry;
    r[i] = t, carry = t >> 64;
  }
  return carry;
}

limb redc_1(limb *r, limb *t, const limb *modulus, size_t n, limb inverse) {
  for (size_t i = 0; i < n; i++) t[i] = add_row(t + i, modulus, n, t[i] * inverse);
  return add_nc(r, t + n, t, n, 0);
}

void mullo_basecase(limb *r, const limb *a, const limb *b, size_t n) {
  for (size_t i = 0; i < n; i++) r[i] = 0;
  for (size_t j = 0; j < n; j++) add_row(r + j, a, n - j, b[j]);
}

void sqr(limb *r, const limb *a, size_t n) {
  for (size_t i = 0; i < 2 * n; i++) r[i] = 0;
  for (size_t i = 0; i + 1 < n; i++) r[n + i] = add_row(r + 2 * i + 1, a + i + 1, n - i - 1, a[i]);
  limb below = 0, carry = 0;
  for (size_t i = 0; i < n; i++) {
    limb low = r[2 * i], high = r[2 * i + 1];
    wide square = (wide)a[i] * a[i], t = (wide)(low << 1 | below) + (limb)square + carry;
    r[2 * i] = t;
    t = (t >> 64) + (high << 1 | low >> 63) + (limb)(square >> 64);
    r[2 * i + 1] = t, carry = t >> 64, below = high >> 63;
  }
}

/* Column by column, with an accumulator of three limbs. */
void mul_n(limb *r, const limb *a, const limb *b, size_t n) {
  wide sum = 0;
  for (size_t k = 0; k < 2 * n - 1; k++) {
    size_t first = k < n ? 0 : k - n + 1, last = k < n ? k : n - 1;
    limb top = 0;
    for (size_t i = first; i <= last; i++) {
      wide product = (wide)a[i] * b[k - i];
      sum += product;
      top += sum < product;
    }
    r[k] = sum;
    sum = sum >> 64 | (wide)top << 64;
  }
  r[2 * n - 1] = sum;
}

unsigned long hamdist(const limb *a, const limb *b, size_t n) {
  unsigned long count = 0;
  for (size_t i = 0; i < n; i++) count += __builtin_popcountll(a[i] ^ b[i]);
  return count;
}
