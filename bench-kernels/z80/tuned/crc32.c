// crc32(bytes 64, 64)
#include <stdint.h>

uint32_t crc32(const uint8_t *data, uint16_t length) {
    uint32_t crc = 0xffffffff;
    for (uint16_t i = 0; i < length; i++) {
        crc ^= data[i];
        for (uint8_t bit = 0; bit < 8; bit++) {
            if (crc & 1)
                crc = (crc >> 1) ^ 0xedb88320;
            else
                crc >>= 1;
        }
    }
    return ~crc;
}
