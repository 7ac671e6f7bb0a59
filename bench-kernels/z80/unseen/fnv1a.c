// fnv1a(text 30)
#include <stdint.h>

uint32_t fnv1a(const char *text) {
    uint32_t hash = 2166136261UL;
    for (; *text; text++)
        hash = (hash ^ (uint8_t)*text) * 16777619UL;
    return hash;
}
