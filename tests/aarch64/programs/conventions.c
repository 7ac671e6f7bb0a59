/* Calls in both directions between two builds of this file. MINE and THEIRS name the sides. It needs no library. */
#include <stdarg.h>
#define JOIN(a, b) a##_##b
#define NAME(side, name) JOIN(side, name)
#define THEIR(name) NAME(THEIRS, name)
#define BOTH(result, name, ...) result THEIR(name)(__VA_ARGS__); result NAME(MINE, name)(__VA_ARGS__)

typedef unsigned long long word;
typedef unsigned __int128 wide;
struct four { double a, b, c, d; };
struct three { float x, y, z; };
struct mixed { double d; int i; };
struct big { word w[5]; char c; };

extern word THEIR(counts)[3];
word NAME(MINE, counts)[3] = {5, 6, 7};
static const short table[] = {-3, 1000, 7, -20000};

BOTH(word, narrow, signed char a, unsigned char b, short c, unsigned short d, _Bool e) {
    return a + 3 * b + 5 * c + 7 * d + (e ? 1000000 : 11);
}
BOTH(word, stacked, word a, word b, word c, word d, word e, word f, word g, word h, signed char i, short j, _Bool k,
     int l, unsigned char m, word n) {
    return a + b + c + d + e + f + g + 2 * h + 3 * i + 5 * j + 7 * k + 11 * l + 13 * m + 17 * n;
}
BOTH(double, floats, double a, float b, double c, double d, double e, double f, double g, float h, float i, float j,
     double k, int l) {
    return a + 2 * b + c + d + e + f + g + 3 * h + 5 * i + 7 * j + 11 * k + l;
}
BOTH(wide, spread, int a, wide b, int c, wide d, word e, wide f, int g) { return (b ^ d) * f + a - c * e + g; }
BOTH(wide, last, word a, word b, word c, word d, word e, word f, word g, wide h, word i) { return h * i + a + g; }
BOTH(struct four, turn, struct three t, struct four f) { return (struct four){f.d + t.x, f.a * t.y, f.b - t.z, f.c}; }
BOTH(struct mixed, swap, int k, struct mixed m) { return (struct mixed){m.i + k, m.d}; }
BOTH(struct big, grow, int k, struct big b) { b.w[k] += b.c + table[k & 3] + THEIR(counts)[k % 3]++; return b; }
BOTH(double, late, struct four a, struct three b, struct three c, float d, struct three e, double f) {
    return a.d + 2 * b.z + 3 * c.x + 5 * c.y + 7 * c.z + 11 * d + 13 * e.x + 17 * e.z + 19 * f;
}
BOTH(word, split, word a, word b, word c, word d, word e, word f, word g, struct mixed m, char h, struct mixed n) {
    return a + g + 3 * m.i + (long)m.d + 5 * h + 7 * n.i;
}
BOTH(signed char, low, int x) { return x; }
BOTH(_Bool, is_odd, word x) { return x & 1; }

#ifdef VARIADIC
double variadic(int pairs, ...) {
    va_list rest;
    double sum = 0;
    va_start(rest, pairs);
    while (pairs--) sum = 2 * sum + va_arg(rest, double), sum -= va_arg(rest, int);
    sum += (word)(va_arg(rest, wide) >> 60);
    struct three t = va_arg(rest, struct three);
    sum += t.x + 3 * t.y + 5 * t.z + va_arg(rest, int);
    va_end(rest);
    return sum;
}
#else
double variadic(int pairs, ...);
#endif

void NAME(MINE, report)(word *w) {
    word x = w[0], y = w[1];
    double d = (short)x;
    wide v = (wide)x << 64 | y;
    struct big b = {{1, 2, x, 4, 5}, 6}, c = THEIR(grow)(2, b);
    struct four f = THEIR(turn)((struct three){1, d, 3}, (struct four){d, 5, 6, 7});
    struct mixed m = THEIR(swap)(3, (struct mixed){d, -9});
    *w++ = THEIR(narrow)(x, y, x >> 8, y >> 8, x & 4) + THEIR(narrow)(-4, 250, -300, 65000, 1);
    *w++ = THEIR(stacked)(1, 2, 3, 4, 5, 6, 7, x, y, x >> 3, y & 8, y >> 9, x >> 7, y);
    *w++ = (long long)THEIR(floats)(1, d, 3, 4, 5, 6, 7, 8, d, 10, d + 1, 12);
    *w++ = THEIR(spread)(1, v, 3, ~v * 3, x, v + 9, 7) >> 40;
    *w++ = THEIR(last)(1, 2, 3, 4, 5, 6, 7, v, y) >> 40;
    *w++ = (long long)(f.a + 2 * f.b + 3 * f.c + 4 * f.d + 5 * m.d + m.i);
    *w++ = b.w[2] + 3 * c.w[2] + c.c;
    *w++ = THEIR(low)(x) + 1000 * THEIR(is_odd)(y) + THEIR(split)(1, 2, 3, 4, 5, 6, x, m, 9, m);
    *w++ = (long long)THEIR(late)(f, (struct three){1, 2, 3}, (struct three){d, 5, 6}, 7, (struct three){8, 9, d}, 10);
    *w++ = (long long)variadic(9, d, 1, 2.0, 3, 4.0, 5, 6.0, 7, 8.0, 9, 10.0, 11, 12.0, 13, 14.0, 15, 16.0, (int)y, v >> 40,
                               (struct three){1, d, 3}, 77);
}
