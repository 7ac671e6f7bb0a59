// Loops that clang or their author has unrolled. Each takes (r, a, b, n, v).
typedef unsigned long long limb;
typedef unsigned __int128 wide;
#define KERNEL(name, count) limb name(limb *r, const limb *a, const limb *b, count n, limb v)

KERNEL(add_wide, unsigned long) {
    limb c = 0;
    for (unsigned long i = 0; i < n; i++) {
        wide s = (wide)a[i] + b[i] + c;
        r[i] = s;
        c = s >> 64;
    }
    return c;
}

KERNEL(add_compares, long) {
    limb c = 0;
    if (n > 0) do {
        limb x = *a++, s = x + *b++, t = s + c;
        c = (s < x) | (t < s);
        *r++ = t;
    } while (--n);
    return c;
}

KERNEL(add_carry_first, long) {
    limb c = 0;
    for (long i = 0; i < n; i++) {
        limb x = a[i], y = b[i], s = x + c;
        c = s < c;
        s += y;
        c += s < y;
        r[i] = s;
    }
    return c;
}

KERNEL(add_intrinsic, int) {
    unsigned char c = 0;
    for (int i = 0; i < n; i++) c = __builtin_ia32_addcarryx_u64(c, a[i], b[i], &r[i]);
    return c;
}

KERNEL(add_builtin, unsigned) {
    limb c = 0;
    for (unsigned i = 0; i < n; i++) r[i] = __builtin_addcll(a[i], b[i], c, &c);
    return c;
}

KERNEL(sub_signed, long) {
    long long c = 0;
    for (long i = 0; i < n; i++) {
        __int128 d = (__int128)a[i] - b[i] + c;
        r[i] = d;
        c = d >> 64;
    }
    return -c;
}

KERNEL(sub_compares, long) {
    _Bool c = 0;
    for (long i = 0; i < n; i++) {
        limb x = a[i], y = b[i], d = x - y;
        r[i] = d - c;
        c = (x < y) | (d < c);
    }
    return c;
}

KERNEL(mul_1, unsigned long) {
    limb c = 0;
    while (n--) {
        wide p = (wide)*a++ * v + c;
        *r++ = p;
        c = p >> 64;
    }
    return c;
}

KERNEL(addmul_1, long) {
    limb c = 0;
    for (long i = 0; i < n; i++) {
        wide p = (wide)a[i] * v + r[i] + c;
        r[i] = p;
        c = p >> 64;
    }
    return c;
}

KERNEL(shift_down, long) {
    limb above = 0;
    for (long i = n; i > 0; i--) {
        limb x = a[i - 1];
        r[i - 1] = x >> 3 | above << 61;
        above = x;
    }
    return above;
}

KERNEL(two_states, long) {
    limb x = 0, y = 1;
    for (long i = 0; i < n; i++) {
        x = (x ^ a[i]) * v;
        y = (y ^ x) * b[i];
    }
    return x + y;
}

#define STEP(i) { wide p = (wide)a[i] * v + r[i] + c; r[i] = p; c = p >> 64; }
KERNEL(addmul_by_hand, int) {
    limb c = 0;
    if (n <= 0) return 0;
    for (; n & ~3; a += 4, r += 4, n -= 4) { STEP(0) STEP(1) STEP(2) STEP(3) }
    for (; n; a++, r++, n--) STEP(0)
    return c;
}

KERNEL(addmul_by_three, unsigned long) {
    limb c = 0;
    for (; n >= 3; a += 3, r += 3, n -= 3) { STEP(0) STEP(1) STEP(2) }
    if (n > 0) STEP(0)
    if (n > 1) STEP(1)
    return c;
}

#define ADD_AT(i) { wide s = (wide)a[i] + b[i] + c; r[i] = s, c = s >> 64; }
#define ADD_TWO ADD_AT(i) ADD_AT(i + 1)
#define ADD_FOUR ADD_TWO ADD_AT(i + 2) ADD_AT(i + 3)
#define ADD_REST _Pragma("nounroll") for (; i < n; i++) ADD_AT(i)
#define RISING(name, count, test, step, body, rest) \
    KERNEL(name, count) { \
        limb c = 0; \
        count i = 0; \
        _Pragma("nounroll") for (; test; i += step) { body } \
        rest return c; \
    }

RISING(rising_pairs, unsigned long, i + 2 <= n, 2, ADD_TWO, if (i < n) ADD_AT(i))
RISING(rising_odd_last, int, i + 1 < n, 2, ADD_TWO, if (n > 0 && n & 1) ADD_AT(n - 1))
RISING(rising_threes, long, i + 3 <= n, 3, ADD_TWO ADD_AT(i + 2), ADD_REST)
RISING(rising_fours, unsigned long, i + 3 < n, 4, ADD_FOUR, ADD_REST)
RISING(rising_ints, int, n - i >= 4, 4, ADD_FOUR, ADD_REST)

// The address of the last store is computed among the remainder's code.
KERNEL(rising_rows, unsigned long) {
    limb c = 0;
    _Pragma("nounroll") for (unsigned long j = 0; j <= (v & 3); j++) {
        unsigned long i = 0;
#define ROW_AT(i) { wide s = (wide)r[j + i] + b[i] + c; r[j + i] = s, c = s >> 64; }
        _Pragma("nounroll") for (; i + 2 <= n; i += 2) { ROW_AT(i) ROW_AT(i + 1) }
        _Pragma("nounroll") for (; i < n; i++) ROW_AT(i)
        r[j + n] = c;
    }
    return c;
}
