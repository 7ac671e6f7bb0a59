// Array and bignum kernels. Each takes three arrays and a length; `repeat_NAME` runs one many times.

#include <stddef.h>
#include <stdint.h>

typedef uint64_t limb;
typedef unsigned __int128 wide;

#define KERNEL(name, type)                                                                       \
    __attribute__((noinline)) limb name(type *r, const type *a, const type *b, size_t n);        \
    limb repeat_##name(type *r, const type *a, const type *b, size_t n, uint32_t times) {        \
        limb total = 0;                                                                          \
        while (times--) {                                                                        \
            total += name(r, a, b, n);                                                           \
            __asm__ volatile("" ::: "memory");                                                   \
        }                                                                                        \
        return total;                                                                            \
    }                                                                                            \
    limb name(type *r, const type *a, const type *b, size_t n)

KERNEL(add_n, limb) {
    limb carry = 0;
    for (size_t i = 0; i < n; i++) {
        limb sum = a[i] + b[i], total = sum + carry;
        carry = (sum < a[i]) | (total < sum);
        r[i] = total;
    }
    return carry;
}

KERNEL(add_n_wide, limb) {
    wide sum = 0;
    for (size_t i = 0; i < n; i++) {
        sum = (sum >> 64) + a[i] + b[i];
        r[i] = (limb)sum;
    }
    return sum >> 64;
}

KERNEL(sub_n, limb) {
    limb borrow = 0;
    for (size_t i = 0; i < n; i++) {
        limb difference = a[i] - b[i], total = difference - borrow;
        borrow = (a[i] < b[i]) | (difference < borrow);
        r[i] = total;
    }
    return borrow;
}

KERNEL(mul_1, limb) {
    limb carry = 0, factor = b[0];
    for (size_t i = 0; i < n; i++) {
        wide product = (wide)a[i] * factor + carry;
        r[i] = (limb)product;
        carry = product >> 64;
    }
    return carry;
}

KERNEL(addmul_1, limb) {
    limb carry = 0, factor = b[0];
    for (size_t i = 0; i < n; i++) {
        wide product = (wide)a[i] * factor + r[i] + carry;
        r[i] = (limb)product;
        carry = product >> 64;
    }
    return carry;
}

KERNEL(submul_1, limb) {
    limb carry = 0, factor = b[0];
    for (size_t i = 0; i < n; i++) {
        wide product = (wide)a[i] * factor + carry;
        carry = (limb)(product >> 64) + (r[i] < (limb)product);
        r[i] -= (limb)product;
    }
    return carry;
}

KERNEL(mul, limb) {
    r[n] = mul_1(r, a, b, n);
    for (size_t j = 1; j < n; j++) r[n + j] = addmul_1(r + j, a, b + j, n);
    return r[n];
}

// What libraries use on WebAssembly, which has no wide product.
KERNEL(addmul_1_32, uint32_t) {
    uint64_t carry = 0, factor = b[0];
    for (size_t i = 0; i < n; i++) {
        carry += a[i] * factor + r[i];
        r[i] = (uint32_t)carry;
        carry >>= 32;
    }
    return carry;
}

KERNEL(square, double) {
    for (size_t i = 0; i < n; i++) r[i] = a[i] * a[i];
    return 0;
}

KERNEL(axpy, double) {
    double factor = b[0];
    for (size_t i = 0; i < n; i++) r[i] += factor * a[i];
    return 0;
}

KERNEL(dot, double) {
    double sum = 0;
    for (size_t i = 0; i < n; i++) sum += a[i] * b[i];
    r[0] = sum;
    return 0;
}

KERNEL(blend, uint32_t) {
    for (size_t i = 0; i < n; i++) r[i] = (a[i] * 3 + b[i]) >> 2;
    return 0;
}

KERNEL(histogram, uint8_t) {
    for (size_t i = 0; i < n; i++) r[a[i]]++;
    return 0;
}

KERNEL(matmul, double) {
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++) {
            double sum = 0;
            for (size_t k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
            r[i * n + j] = sum;
        }
    return 0;
}
