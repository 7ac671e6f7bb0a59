// insertion_sort(bytes 80, 40)
#include <stdint.h>

void insertion_sort(int *values, int count) {
    for (int i = 1; i < count; i++) {
        int key = values[i], j = i;
        while (j > 0 && values[j - 1] > key) {
            values[j] = values[j - 1];
            j--;
        }
        values[j] = key;
    }
}
