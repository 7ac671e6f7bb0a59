// histogram(zeros 512, bytes 200, 200)
#include <stdint.h>

void histogram(uint16_t *counts, const uint8_t *bytes, uint16_t length) {
    for (uint16_t i = 0; i < length; i++)
        counts[bytes[i]]++;
}
