// sieve()
#include <stdint.h>

#define SIZE 2000

static uint8_t is_prime[SIZE];

uint16_t sieve(void) {
    uint16_t count = 0;
    for (uint16_t i = 0; i < SIZE; i++)
        is_prime[i] = 1;
    for (uint16_t i = 2; i < SIZE; i++) {
        if (is_prime[i]) {
            count++;
            for (uint16_t multiple = i + i; multiple < SIZE; multiple += i)
                is_prime[multiple] = 0;
        }
    }
    return count;
}
