// count_words(text 120)
#include <stdint.h>

static uint8_t is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

uint16_t count_words(const char *text) {
    uint16_t words = 0;
    uint8_t inside = 0;
    for (; *text; text++) {
        if (!is_letter(*text)) {
            inside = 0;
        } else if (!inside) {
            inside = 1;
            words++;
        }
    }
    return words;
}
