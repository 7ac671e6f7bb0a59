// copy_bytes(zeros 300, bytes 300, 300)
#include <stdint.h>

void copy_bytes(uint8_t *to, const uint8_t *from, uint16_t count) {
    while (count--)
        *to++ = *from++;
}
