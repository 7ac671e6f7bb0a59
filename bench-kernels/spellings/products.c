/* The schoolbook product, in several shapes. Each equals GMP's mpn_mul. */
#include <stddef.h>
#include <string.h>

typedef unsigned long long limb;
typedef unsigned __int128 wide;

#define PRODUCT(name, length) limb name(limb *r, const limb *a, length n, const limb *b, length k)

PRODUCT(mul_zeroed, size_t) {
  memset(r, 0, (n + k) * sizeof *r);
  for (size_t j = 0; j < k; j++) {
    limb c = 0;
    for (size_t i = 0; i < n; i++) {
      wide t = (wide)a[i] * b[j] + r[i + j] + c;
      r[i + j] = t;
      c = t >> 64;
    }
    r[n + j] = c;
  }
  return r[n + k - 1];
}

PRODUCT(mul_other_way_round, int) {
  for (int j = 0; j < k; j++) r[j] = 0;
  for (int i = 0; i < n; i++) {
    wide t = 0;
    for (int j = 0; j < k; j++) {
      t += (wide)a[i] * b[j] + r[i + j];
      r[i + j] = t;
      t >>= 64;
    }
    r[i + k] = t;
  }
  return r[n + k - 1];
}

PRODUCT(mul_unsigned, unsigned) {
  for (unsigned i = 0; i < n; i++) r[i] = 0;
  limb c = 0;
  for (unsigned j = 0; j < k; j++, r++) {
    limb m = b[j];
    c = 0;
    for (unsigned i = 0; i < n; i++) {
      wide t = (wide)a[i] * m;
      limb low = t, high = t >> 64;
      high += __builtin_add_overflow(low, r[i], &low);
      high += __builtin_add_overflow(low, c, &r[i]);
      c = high;
    }
    r[n] = c;
  }
  return c;
}

/* These are visible, so that the C compiler may leave the calls. */
limb first_row(limb *r, const limb *a, long n, limb m) {
  limb c = 0;
  do {
    wide t = (wide)*a++ * m + c;
    *r++ = t;
    c = t >> 64;
  } while (--n);
  return c;
}

limb next_row(limb *r, const limb *a, long n, limb m) {
  limb c = 0;
  do {
    wide t = (wide)*a++ * m;
    limb low = (limb)t + c;
    c = (limb)(t >> 64) + (low < c);
    limb old = *r;
    low += old;
    c += low < old;
    *r++ = low;
  } while (--n);
  return c;
}

PRODUCT(mul_rows, long) {
  r[n] = first_row(r, a, n, *b);
  while (--k > 0) {
    r++, b++;
    r[n] = next_row(r, a, n, *b);
  }
  return r[n];
}

PRODUCT(mul_pointers, size_t) {
  const limb *a_end = a + n, *b_end = b + k;
  limb *to = r;
  memset(r, 0, n * sizeof *r);
  for (; b != b_end; b++, r++) {
    limb c = 0;
    to = r;
    for (const limb *from = a; from < a_end; from++, to++) {
      wide t = (wide)*from * *b + c + *to;
      *to = t;
      c = t >> 64;
    }
    *to = c;
  }
  return *to;
}

PRODUCT(mul_counting_down, int) {
  memset(r, 0, n * sizeof *r);
  limb *to = r;
  for (; k > 0; k--) {
    limb c = 0, m = *b++;
    const limb *from = a;
    to = r++;
    for (int left = n; left > 0; left--) {
      wide t = (wide)*from++ * m + *to + c;
      *to++ = t;
      c = t >> 64;
    }
    *to = c;
  }
  return *to;
}

PRODUCT(mul_unsigned_sums, unsigned) {
  for (unsigned i = 0; i < n + k; i++) r[i] = 0;
  for (unsigned j = 0; j < k; j++) {
    wide t = 0;
    for (unsigned i = 0; i < n; i++) {
      t += (wide)a[i] * b[j] + r[i + j];
      r[i + j] = t;
      t >>= 64;
    }
    r[j + n] = t;
  }
  return r[n + k - 1];
}

PRODUCT(mul_adding_carries, size_t) {
  memset(r, 0, (n + k) * sizeof *r);
  for (size_t j = 0; j < k; j++) {
    limb c = 0;
    for (size_t i = 0; i < n; i++) {
      wide t = (wide)a[i] * b[j] + r[i + j] + c;
      r[i + j] = t, c = t >> 64;
    }
    r[n + j] += c;
  }
  return r[n + k - 1];
}

PRODUCT(mul_skipping_zeros, size_t) {
  memset(r, 0, (n + k) * sizeof *r);
  for (size_t j = 0; j < k; j++) {
    limb c = 0, m = b[j];
    if (m == 0) continue;
    for (size_t i = 0; i < n; i++) {
      wide t = (wide)a[i] * m + r[i + j] + c;
      r[i + j] = t, c = t >> 64;
    }
    r[n + j] = c;
  }
  return r[n + k - 1];
}

PRODUCT(mul_unless_zero, long) {
  memset(r, 0, n * sizeof *r);
  for (long j = 0; j < k; j++) {
    limb c = 0;
    if (b[j] != 0)
      for (long i = 0; i < n; i++) {
        wide t = (wide)a[i] * b[j] + r[i + j] + c;
        r[i + j] = t, c = t >> 64;
      }
    r[n + j] = c;
  }
  return r[n + k - 1];
}

PRODUCT(mul_two_chains, size_t) {
  memset(r, 0, n * sizeof *r);
  for (size_t j = 0; j < k; j++) {
    limb high = 0, first = 0, second = 0;
    for (size_t i = 0; i < n; i++) {
      wide p = (wide)a[i] * b[j];
      limb column = __builtin_addcll(p, high, first, &first);
      r[i + j] = __builtin_addcll(r[i + j], column, second, &second);
      high = p >> 64;
    }
    r[n + j] = high + first + second;
  }
  return r[n + k - 1];
}

__attribute__((noinline)) static limb distant_row(limb *r, const limb *a, size_t n, limb m) {
  limb c = 0;
  for (size_t i = 0; i < n; i++) {
    wide t = (wide)a[i] * m + r[i] + c;
    r[i] = t, c = t >> 64;
  }
  return c;
}

PRODUCT(mul_calling, size_t) {
  memset(r, 0, n * sizeof *r);
  for (size_t j = 0; j < k; j++) r[n + j] = distant_row(r + j, a, n, b[j]);
  return r[n + k - 1];
}

PRODUCT(mul_in_fours, size_t) {
  memset(r, 0, n * sizeof *r);
  for (size_t j = 0; j < k; j++) {
    wide t = 0;
    size_t i = 0;
    for (; i + 4 <= n; i += 4)
      for (int part = 0; part < 4; part++) t += (wide)a[i + part] * b[j] + r[i + part + j], r[i + part + j] = t, t >>= 64;
    for (; i < n; i++) t += (wide)a[i] * b[j] + r[i + j], r[i + j] = t, t >>= 64;
    r[n + j] = t;
  }
  return r[n + k - 1];
}
