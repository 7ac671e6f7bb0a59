// fibonacci(12)
#include <stdint.h>

uint16_t fibonacci(uint8_t n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
