// string_length(text 100)
#include <stdint.h>

uint16_t string_length(const char *text) {
    uint16_t length = 0;
    while (text[length])
        length++;
    return length;
}
