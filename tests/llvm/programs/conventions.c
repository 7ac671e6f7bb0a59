/* Calls in both directions between two builds of this file. ABI is `ms_abi` or `sysv_abi`; MINE and THEIRS name the sides. */
#include <stdio.h>
#define JOIN(a, b) a##_##b
#define NAME(side, name) JOIN(side, name)
#define BOTH(result, name, ...) \
    __attribute__((ABI)) result NAME(THEIRS, name)(__VA_ARGS__); \
    __attribute__((ABI, noinline)) result NAME(MINE, name)(__VA_ARGS__)

typedef unsigned long long word;
struct pair { float x, y; };
struct mixed { double d; int i; };
struct big { word w[5]; char c; };

BOTH(double, mix, signed char a, double b, unsigned short c, float d, long e, double f, _Bool g, int h, float i, word j, word k) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + 11 * k;
}
BOTH(struct pair, turn, struct pair p, struct mixed m) { return (struct pair){p.y + m.i, p.x - m.d}; }
BOTH(struct big, grow, int k, struct big b, struct mixed m) { b.w[k] += b.c + m.i; return b; }
BOTH(signed char, narrow, int x) { return x; }

/* Needs every register, while its caller keeps values in those that must survive. */
BOTH(double, crowd, const volatile double *d, const volatile word *w) {
#define SIXTEEN(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11) f(12) f(13) f(14) f(15)
#define LOAD(n) double d##n = d[n % 3]; word w##n = w[n % 3];
#define USE(n) sum = sum * 0.5 + d##n, total = total * 3 + w##n;
    SIXTEEN(LOAD)
    double sum = d[0]; word total = w[0];
    SIXTEEN(USE)
    return sum + (int)total;
}

#ifdef VARIADIC
#define LIST_ms_abi(f) __builtin_ms_va_##f
#define LIST_sysv_abi(f) __builtin_va_##f
#define VA(f) NAME(LIST, ABI)(f)
__attribute__((ABI)) double variadic(int pairs, ...) {
    VA(list) rest; double sum = 0;
    VA(start)(rest, pairs);
    while (pairs--) sum = 2 * sum + __builtin_va_arg(rest, double), sum -= __builtin_va_arg(rest, int);
    VA(end)(rest);
    return sum;
}
void first_report(void), second_report(void);
int main(void) { first_report(), second_report(); }
#else
__attribute__((ABI)) double variadic(int pairs, ...);
#endif

void NAME(MINE, report)(void) {
    static const volatile double d[3] = {1.5, -2, 7};
    static const volatile word w[3] = {3, 1000, 77};
    SIXTEEN(LOAD)
    double sum = NAME(THEIRS, crowd)(d, w); word total = 0;
    SIXTEEN(USE)
    struct pair p = NAME(THEIRS, turn)((struct pair){1, 2}, (struct mixed){0.5, -3});
    struct big b = {{1, 2, 3, 4, 5}, -6}, c = NAME(THEIRS, grow)(4, b, (struct mixed){0, 70});
    printf("%g %llu %g %g %llu %llu %d\n", sum, total, p.x, p.y, b.w[4], c.w[4], NAME(THEIRS, narrow)(0x1f0));
    printf("%g %g\n", NAME(THEIRS, mix)(-1, 2, 65535, 4, -5, 6, 1, -8, 9, 10, 11), variadic(5, 1.5, 2, 3.5, 4, 5.5, 6, 7.5, 8, 9.5, 10));
}
