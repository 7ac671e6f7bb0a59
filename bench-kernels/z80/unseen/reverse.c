// reverse(bytes 101, 101)
#include <stdint.h>

void reverse(uint8_t *bytes, uint16_t count) {
    for (uint16_t i = 0; i < count / 2; i++) {
        uint8_t first = bytes[i];
        bytes[i] = bytes[count - 1 - i];
        bytes[count - 1 - i] = first;
    }
}
