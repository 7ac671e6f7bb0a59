// bubble_sort(bytes 40, 40)
#include <stdint.h>

void bubble_sort(uint8_t *values, uint8_t count) {
    for (uint8_t i = 1; i < count; i++) {
        for (uint8_t j = 0; j < count - i; j++) {
            if (values[j] > values[j + 1]) {
                uint8_t larger = values[j];
                values[j] = values[j + 1];
                values[j + 1] = larger;
            }
        }
    }
}
