// clamp(5, 10, 100)
// clamp(50, 10, 100)
// clamp(500, 10, 100)
#include <stdint.h>

int clamp(int value, int low, int high) {
    if (value < low)
        return low;
    return value > high ? high : value;
}
