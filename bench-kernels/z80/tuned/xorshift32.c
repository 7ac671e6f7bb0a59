// xorshift32(2463534242, 40)
#include <stdint.h>

uint32_t xorshift32(uint32_t x, uint8_t rounds) {
    while (rounds--) {
        x ^= x << 13;
        x ^= x >> 17;
        x ^= x << 5;
    }
    return x;
}
