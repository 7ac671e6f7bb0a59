// A sieve, a matrix product, and conversion to decimal.
#include "common.h"

enum { SIDE = 64 };
static unsigned char composite[100000];
static uint32_t a[SIDE * SIDE], b[SIDE * SIDE], product[SIDE * SIDE];

ROUTINE int sieve(unsigned char *marks, int limit) {
    int primes = 0;
    memset(marks, 0, limit);
    for (int i = 2; i < limit; i++) {
        if (marks[i]) continue;
        primes++;
        for (int j = 2 * i; j < limit; j += i) marks[j] = 1;
    }
    return primes;
}

ROUTINE void multiply(uint32_t *out, const uint32_t *x, const uint32_t *y, int side) {
    for (int i = 0; i < side; i++) {
        for (int j = 0; j < side; j++) {
            uint32_t sum = 0;
            for (int k = 0; k < side; k++) sum += x[i * side + k] * y[k * side + j];
            out[i * side + j] = sum;
        }
    }
}

ROUTINE int to_decimal(char *out, int64_t number) {
    char digits[20];
    int count = 0, length = 0;
    if (number < 0) out[length++] = '-';
    uint64_t rest = number < 0 ? -(uint64_t)number : number;
    do digits[count++] = '0' + rest % 10; while (rest /= 10);
    while (count) out[length++] = digits[--count];
    return length;
}

void prepare(void) {
    for (size_t i = 0; i < COUNT(a); i++) a[i] = random_bits(), b[i] = random_bits();
}

uint64_t run(void) {
    char text[24];
    uint64_t sum = sieve(composite, sizeof composite);
    multiply(product, a, b, SIDE);
    for (size_t i = 0; i < COUNT(product); i++) sum += to_decimal(text, (int64_t)(int32_t)product[i] * 1000003) + text[3];
    return sum;
}
