// add_n(zeros 64, bytes 64, bytes 64, 64)
#include <stdint.h>

uint8_t add_n(uint8_t *r, const uint8_t *a, const uint8_t *b, uint16_t n) {
    uint8_t carry = 0;
    for (uint16_t i = 0; i < n; i++) {
        uint16_t sum = (uint16_t)a[i] + b[i] + carry;
        r[i] = (uint8_t)sum;
        carry = sum >> 8;
    }
    return carry;
}
