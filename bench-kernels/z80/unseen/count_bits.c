// count_bits(bytes 40, 40)
#include <stdint.h>

uint16_t count_bits(const uint8_t *bytes, uint8_t length) {
    uint16_t total = 0;
    for (uint8_t i = 0; i < length; i++)
        for (uint8_t rest = bytes[i]; rest; rest >>= 1)
            total += rest & 1;
    return total;
}
