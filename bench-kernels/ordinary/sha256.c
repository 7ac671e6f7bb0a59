// The shape of SHA-256's compression function, with random round constants.
#include "common.h"

static unsigned char message[1 << 16];
static uint32_t constants[64];

static uint32_t rotate(uint32_t x, int by) { return x >> by | x << (32 - by); }

ROUTINE void compress(uint32_t state[8], const unsigned char *block) {
    uint32_t w[64];
    for (int i = 0; i < 16; i++, block += 4) w[i] = (uint32_t)block[0] << 24 | block[1] << 16 | block[2] << 8 | block[3];
    for (int i = 16; i < 64; i++) {
        uint32_t x = w[i - 15], y = w[i - 2];
        w[i] = w[i - 16] + (rotate(x, 7) ^ rotate(x, 18) ^ x >> 3) + w[i - 7] + (rotate(y, 17) ^ rotate(y, 19) ^ y >> 10);
    }
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3], e = state[4], f = state[5], g = state[6], h = state[7];
    for (int i = 0; i < 64; i++) {
        uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + constants[i] + w[i];
        uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
        h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

void prepare(void) {
    random_text(message, sizeof message);
    for (int i = 0; i < 64; i++) constants[i] = random_bits();
}

uint64_t run(void) {
    uint32_t state[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    for (size_t at = 0; at < sizeof message; at += 64) compress(state, message + at);
    return (uint64_t)state[0] << 32 | state[7];
}
