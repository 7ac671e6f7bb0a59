// load_le32(bytes 4)
#include <stdint.h>

uint32_t load_le32(const uint8_t *p) {
    return p[0] | (uint16_t)p[1] << 8 | (uint32_t)p[2] << 16 | (uint32_t)p[3] << 24;
}
