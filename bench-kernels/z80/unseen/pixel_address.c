// pixel_address(17, 5)
// pixel_address(200, 150)
#include <stdint.h>

uint16_t pixel_address(uint8_t x, uint8_t y) {
    return 0x4000 | (y & 0xc0) << 5 | (y & 7) << 8 | (y & 0x38) << 2 | x >> 3;
}
