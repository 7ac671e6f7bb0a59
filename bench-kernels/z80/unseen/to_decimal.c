// to_decimal(54321, zeros 6)
// to_decimal(907, zeros 6)
#include <stdint.h>

uint8_t to_decimal(uint16_t value, char *text) {
    char digits[5];
    uint8_t count = 0;
    do {
        digits[count++] = '0' + value % 10;
        value /= 10;
    } while (value);
    for (uint8_t i = 0; i < count; i++)
        text[i] = digits[count - 1 - i];
    text[count] = 0;
    return count;
}
