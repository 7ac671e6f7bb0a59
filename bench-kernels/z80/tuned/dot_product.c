// dot_product(bytes 64, bytes 64, 32)
#include <stdint.h>

uint16_t dot_product(const uint16_t *a, const uint16_t *b, uint8_t count) {
    uint16_t sum = 0;
    for (uint8_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}
