// mul_1(zeros 64, bytes 64, 64, 181)
#include <stdint.h>

uint8_t mul_1(uint8_t *r, const uint8_t *a, uint16_t n, uint8_t factor) {
    uint8_t carry = 0;
    for (uint16_t i = 0; i < n; i++) {
        uint16_t product = (uint16_t)a[i] * factor + carry;
        r[i] = (uint8_t)product;
        carry = product >> 8;
    }
    return carry;
}
