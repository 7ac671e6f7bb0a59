// sub_n(zeros 64, bytes 64, bytes 64, 64)
#include <stdint.h>

uint8_t sub_n(uint8_t *r, const uint8_t *a, const uint8_t *b, uint16_t n) {
    uint8_t borrow = 0;
    for (uint16_t i = 0; i < n; i++) {
        uint16_t difference = (uint16_t)a[i] - b[i] - borrow;
        r[i] = (uint8_t)difference;
        borrow = (difference >> 8) & 1;
    }
    return borrow;
}
