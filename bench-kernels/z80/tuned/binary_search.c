// binary_search(sorted 512, 256, 1000)
// binary_search(sorted 512, 256, 40000)
#include <stdint.h>

int binary_search(const uint16_t *values, int count, uint16_t wanted) {
    int low = 0, high = count - 1;
    while (low <= high) {
        int middle = (low + high) >> 1;
        if (values[middle] == wanted)
            return middle;
        if (values[middle] < wanted)
            low = middle + 1;
        else
            high = middle - 1;
    }
    return -1;
}
