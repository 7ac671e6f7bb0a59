/* Prints a digest of what mini-gmp computes from seeded numbers whose limbs are often all zeros or all ones. */
#include <stdio.h>
#include "mini-gmp.h"

static unsigned long state = 1;
static unsigned long next(void) { return state ^= state << 13, state ^= state >> 7, state ^= state << 17; }

static void make(mpz_t x, int most) {
    int size = 1 + next() % most;
    mp_limb_t *limbs = mpz_limbs_write(x, size);
    for (int i = 0; i < size; i++) limbs[i] = next() % 3 ? next() : next() % 3 - 1;
    limbs[size - 1] |= 1;
    mpz_limbs_finish(x, next() % 4 ? size : -size);
}

static void show(const char *name, const mpz_t x) {
    static char text[40000];
    unsigned long digest = 0;
    for (char *at = mpz_get_str(text, 2 + next() % 35, x); *at; at++) digest = digest * 1000003 + *at;
    printf("%s %lx\n", name, digest);
}

int main(void) {
    mpz_t a, b, m, q, r;
    mpz_init(a), mpz_init(b), mpz_init(m), mpz_init(q), mpz_init(r);
#define SHOW(name, ...) mpz_##name(r, __VA_ARGS__), show(#name, r)
    for (int round = 0; round < 150; round++) {
        make(a, 40), make(b, 24), make(m, 5);
        unsigned long limb = next() | 1, count = next() % 300;
        SHOW(add, a, b), SHOW(sub, r, b), SHOW(mul, a, b), SHOW(addmul, a, m), SHOW(submul, b, m);
        SHOW(add_ui, a, limb), SHOW(sub_ui, a, limb), SHOW(mul_ui, a, limb), SHOW(addmul_ui, b, limb);
        SHOW(tdiv_qr, q, a, b), show("remainder", q), SHOW(fdiv_q_ui, a, limb), SHOW(cdiv_r, a, m);
        SHOW(and, a, b), SHOW(ior, a, b), SHOW(xor, a, b), SHOW(com, a), SHOW(mul_2exp, a, count), SHOW(fdiv_q_2exp, a, count);
        SHOW(gcd, a, b), SHOW(gcdext, q, NULL, b, m), show("cofactor", q), SHOW(lcm, b, m), SHOW(fac_ui, count);
        mpz_abs(a, a), mpz_abs(q, m);
        SHOW(powm, b, q, m), SHOW(sqrt, a), SHOW(root, a, 3 + count % 5), SHOW(set_d, mpz_get_d(m) / 3);
        printf("%lu %d %d\n", mpz_popcount(a), mpz_cmp(a, b) > 0, mpz_probab_prime_p(q, 1));
    }
}
