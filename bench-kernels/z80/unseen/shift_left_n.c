// shift_left_n(bytes 64, 64)
#include <stdint.h>

uint8_t shift_left_n(uint8_t *limbs, uint8_t n) {
    uint8_t carry = 0;
    for (uint8_t i = 0; i < n; i++) {
        uint8_t limb = limbs[i];
        limbs[i] = limb << 1 | carry;
        carry = limb >> 7;
    }
    return carry;
}
