// find_byte(text 200, 200, 33)
#include <stdint.h>

int find_byte(const uint8_t *bytes, int count, uint8_t wanted) {
    for (int i = 0; i < count; i++)
        if (bytes[i] == wanted)
            return i;
    return -1;
}
