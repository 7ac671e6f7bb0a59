// selection_sort(bytes 60, 30)
#include <stdint.h>

void selection_sort(uint16_t *values, uint8_t count) {
    for (uint8_t i = 0; i + 1 < count; i++) {
        uint8_t least = i;
        for (uint8_t j = i + 1; j < count; j++)
            if (values[j] < values[least])
                least = j;
        uint16_t first = values[i];
        values[i] = values[least];
        values[least] = first;
    }
}
