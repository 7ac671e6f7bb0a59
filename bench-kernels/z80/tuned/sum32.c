// sum32(bytes 200, 50)
#include <stdint.h>

uint32_t sum32(const uint32_t *values, uint8_t count) {
    uint32_t sum = 0;
    for (uint8_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}
