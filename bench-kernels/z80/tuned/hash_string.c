// hash_string(text 60)
#include <stdint.h>

uint16_t hash_string(const char *text) {
    uint16_t hash = 5381;
    while (*text)
        hash = hash * 33 + *text++;
    return hash;
}
