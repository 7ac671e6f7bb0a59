/* The five basic limb loops, in each way that real code spells their carries. A function's name starts with the name of
 * the GMP function that it equals. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef unsigned long long limb;
typedef unsigned __int128 wide;

#define TWO(name) limb name(limb *r, const limb *a, const limb *b, size_t n)
#define ONE(name) limb name(limb *r, const limb *a, size_t n, limb m)
#define EACH for (size_t i = 0; i < n; i++)

TWO(add_n_compares) {
  limb c = 0;
  EACH {
    limb s = a[i] + b[i], t = s + c;
    c = (s < a[i]) | (t < s);
    r[i] = t;
  }
  return c;
}

TWO(add_n_carry_first) {
  limb c = 0;
  for (; n; n--) {
    limb x = *a++, y = *b++, t = x + c;
    c = t < c;
    t += y;
    c += t < y;
    *r++ = t;
  }
  return c;
}

TWO(add_n_wide) {
  limb c = 0;
  EACH {
    wide t = (wide)a[i] + b[i] + c;
    r[i] = t;
    c = t >> 64;
  }
  return c;
}

TWO(add_n_accumulator) {
  wide t = 0;
  for (const limb *end = a + n; a < end; t >>= 64) *r++ = t += (wide)*b++ + *a++;
  return t;
}

TWO(add_n_top_bit) {
  limb c = 0;
  EACH {
    limb x = a[i], y = b[i], t = x + y + c;
    c = ((x & y) | ((x | y) & ~t)) >> 63;
    r[i] = t;
  }
  return c;
}

TWO(add_n_or_equal) {
  unsigned c = 0;
  for (int i = 0; i < (int)n; i++) {
    limb x = a[i], t = x + b[i] + c;
    c = (t < x) | ((t == x) & c);
    r[i] = t;
  }
  return c;
}

TWO(add_n_branching) {
  bool c = false;
  EACH {
    limb x = a[i], t;
    if (c) {
      t = x + b[i] + 1;
      c = t <= x;
    } else {
      t = x + b[i];
      c = t < x;
    }
    r[i] = t;
  }
  return c;
}

TWO(add_n_checked) {
  int c = 0;
  EACH {
    limb s, t;
    bool first = __builtin_add_overflow(a[i], b[i], &s);
    c = first | __builtin_add_overflow(s, c, &t);
    r[i] = t;
  }
  return c;
}

TWO(add_n_builtin) {
  limb c = 0;
  EACH r[i] = __builtin_addcll(a[i], b[i], c, &c);
  return c;
}

TWO(add_n_bit_int) {
  unsigned _BitInt(1) c = 0;
  EACH {
    unsigned _BitInt(65) t = (unsigned _BitInt(65))a[i] + b[i] + c;
    r[i] = t;
    c = t >> 64;
  }
  return c;
}

TWO(sub_n_compares) {
  limb c = 0;
  EACH {
    limb x = a[i], s = x - b[i], t = s - c;
    c = (s > x) | (t > s);
    r[i] = t;
  }
  return c;
}

TWO(sub_n_carry_first) {
  limb c = 0;
  EACH {
    limb x = a[i], y = b[i] + c;
    c = y < c;
    c += x < y;
    r[i] = x - y;
  }
  return c;
}

TWO(sub_n_or_equal) {
  limb c = 0;
  EACH {
    limb x = a[i], y = b[i];
    r[i] = x - y - c;
    c = (x < y) | ((x == y) & c);
  }
  return c;
}

TWO(sub_n_unless_equal) {
  int c = 0;
  while (n--) {
    limb x = *a++, y = *b++;
    *r++ = x - y - c;
    if (x != y) c = x < y;
  }
  return c;
}

TWO(sub_n_wide) {
  limb c = 0;
  EACH {
    wide t = (wide)a[i] - b[i] - c;
    r[i] = t;
    c = (t >> 64) & 1;
  }
  return c;
}

TWO(sub_n_signed) {
  uint8_t c = 0;
  EACH {
    __int128 t = ((__int128)a[i] - c) - b[i];
    r[i] = t;
    c = 0 - (int8_t)(t >> 64);
  }
  return c;
}

TWO(sub_n_mask) {
  limb mask = 0;
  EACH {
    wide t = (wide)a[i] - ((wide)b[i] + (mask >> 63));
    r[i] = t;
    mask = t >> 64;
  }
  return mask & 1;
}

TWO(sub_n_signed_accumulator) {
  __int128 t = 0;
  EACH {
    t += (__int128)a[i] - b[i];
    r[i] = t;
    t >>= 64;
  }
  return -t;
}

TWO(sub_n_top_bit) {
  limb c = 0;
  EACH {
    limb x = a[i], y = b[i], t = x - y - c;
    c = ((~x & y) | (~(x ^ y) & t)) >> 63;
    r[i] = t;
  }
  return c;
}

TWO(sub_n_branching) {
  bool c = false;
  EACH {
    limb x = a[i], t;
    if (c) {
      t = x - (b[i] + 1);
      c = t >= x;
    } else {
      t = x - b[i];
      c = t > x;
    }
    r[i] = t;
  }
  return c;
}

TWO(sub_n_builtin) {
  limb c = 0;
  EACH r[i] = __builtin_subcll(a[i], b[i], c, &c);
  return c;
}

#ifdef __x86_64__
#include <immintrin.h>

#define INTRINSIC(name, step) \
  TWO(name) {                 \
    unsigned char c = 0;      \
    EACH {                    \
      limb t;                 \
      c = step(c, a[i], b[i], &t); \
      r[i] = t;               \
    }                         \
    return c;                 \
  }

INTRINSIC(add_n_intrinsic, _addcarry_u64)
INTRINSIC(sub_n_intrinsic, _subborrow_u64)
#ifdef __ADX__
INTRINSIC(add_n_intrinsic_x, _addcarryx_u64)
#endif
#endif

/* Each gives the low word of x * y, and leaves the high word. */
static inline limb wide_product(limb x, limb y, limb *high) {
  *high = (wide)x * y >> 64;
  return x * y;
}

static inline limb halves_product(limb x, limb y, limb *high) {
  limb xl = (uint32_t)x, xh = x >> 32, yl = (uint32_t)y, yh = y >> 32;
  limb bottom = xl * yl, cross = xh * yl, middle = xl * yh + (bottom >> 32) + cross, top = xh * yh;
  if (middle < cross) top += 1ull << 32;
  *high = top + (middle >> 32);
  return (middle << 32) + (uint32_t)bottom;
}

static inline limb carryless_halves_product(limb x, limb y, limb *high) {
  limb xl = x % (1ull << 32), xh = x / (1ull << 32), yl = y % (1ull << 32), yh = y / (1ull << 32);
  limb first = xh * yl + (xl * yl >> 32), second = xl * yh + (uint32_t)first;
  *high = xh * yh + (first >> 32) + (second >> 32);
  return x * y;
}

#define PRODUCTS(suffix, product)          \
  ONE(mul_1_##suffix) {                    \
    limb c = 0;                            \
    EACH {                                 \
      limb high, low = product(a[i], m, &high) + c; \
      c = (low < c) + high;                \
      r[i] = low;                          \
    }                                      \
    return c;                              \
  }                                        \
  ONE(addmul_1_##suffix) {                 \
    limb c = 0;                            \
    EACH {                                 \
      limb high, low = product(a[i], m, &high) + c, old = r[i]; \
      c = (low < c) + high;                \
      low += old;                          \
      c += low < old;                      \
      r[i] = low;                          \
    }                                      \
    return c;                              \
  }                                        \
  ONE(submul_1_##suffix) {                 \
    limb c = 0;                            \
    EACH {                                 \
      limb high, low = product(a[i], m, &high) + c, old = r[i]; \
      c = (low < c) + high;                \
      low = old - low;                     \
      c += low > old;                      \
      r[i] = low;                          \
    }                                      \
    return c;                              \
  }

PRODUCTS(compares, wide_product)
PRODUCTS(halves, halves_product)
PRODUCTS(carryless_halves, carryless_halves_product)

ONE(mul_1_wide) {
  limb c = 0;
  EACH {
    wide t = (wide)a[i] * m + c;
    r[i] = t;
    c = t >> 64;
  }
  return c;
}

ONE(mul_1_increment) {
  limb c = 0;
  for (long i = 0; i < (long)n; i++) {
    limb high, low = wide_product(a[i], m, &high), s = low + c;
    if (s < low) high++;
    r[i] = s;
    c = high;
  }
  return c;
}

ONE(addmul_1_wide) {
  limb c = 0;
  EACH {
    wide t = (wide)a[i] * m + r[i] + c;
    r[i] = t;
    c = t >> 64;
  }
  return c;
}

ONE(addmul_1_increment) {
  limb c = 0;
  EACH {
    limb high, low = wide_product(a[i], m, &high), s = low + c;
    if (s < low) high++;
    limb t = s + r[i];
    if (t < s) high++;
    r[i] = t;
    c = high;
  }
  return c;
}

ONE(addmul_1_product_last) {
  limb c = 0;
  for (limb *end = r + n; r != end; r++) {
    limb s = *r + c, high, low = wide_product(m, *a++, &high);
    high += s < c;
    *r = s += low;
    c = high + (s < low);
  }
  return c;
}

#define STEP(i)                            \
  t = (wide)m * a[i] + r[i] + (t >> 64);   \
  r[i] = t

ONE(addmul_1_unrolled) {
  wide t = 0;
  for (; n & ~(size_t)3; n -= 4, a += 4, r += 4) {
    STEP(0); STEP(1); STEP(2); STEP(3);
  }
  for (; n; n--, a++, r++) {
    STEP(0);
  }
  return t >> 64;
}

ONE(submul_1_wide) {
  limb c = 0;
  EACH {
    wide t = (wide)r[i] - (wide)a[i] * m - c;
    r[i] = t;
    c = -(limb)(t >> 64);
  }
  return c;
}

ONE(submul_1_two_borrows) {
  limb c = 0;
  EACH {
    limb high, low = wide_product(a[i], m, &high), old = r[i], s = old - c;
    c = high + (old < c) + (s < low);
    r[i] = s - low;
  }
  return c;
}
