// isqrt32(3000000000)
// isqrt32(123456)
#include <stdint.h>

uint16_t isqrt32(uint32_t n) {
    uint32_t root = 0, bit = 1UL << 30;
    while (bit > n)
        bit >>= 2;
    while (bit) {
        if (n >= root + bit) {
            n -= root + bit;
            root = (root >> 1) + bit;
        } else {
            root >>= 1;
        }
        bit >>= 2;
    }
    return root;
}
