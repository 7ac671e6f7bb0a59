// gcd(46368, 28657)
// gcd(1071, 462)
#include <stdint.h>

uint16_t gcd(uint16_t a, uint16_t b) {
    while (b) {
        uint16_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}
