// fletcher16(bytes 64, 64)
#include <stdint.h>

uint16_t fletcher16(const uint8_t *data, uint16_t length) {
    uint16_t low = 0, high = 0;
    for (uint16_t i = 0; i < length; i++) {
        low = (low + data[i]) % 255;
        high = (high + low) % 255;
    }
    return high << 8 | low;
}
