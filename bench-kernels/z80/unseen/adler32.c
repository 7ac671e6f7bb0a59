// adler32(bytes 100, 100)
#include <stdint.h>

uint32_t adler32(const uint8_t *data, uint16_t length) {
    uint32_t a = 1, b = 0;
    while (length--) {
        a += *data++;
        if (a >= 65521)
            a -= 65521;
        b += a;
        if (b >= 65521)
            b -= 65521;
    }
    return b << 16 | a;
}
