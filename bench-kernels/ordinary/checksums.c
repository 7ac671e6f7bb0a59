// A table-driven CRC, a Fletcher-style sum and a multiplicative hash.
#include "common.h"

static unsigned char data[1 << 16];
static uint32_t table[256];

ROUTINE uint32_t crc(const unsigned char *bytes, size_t size) {
    uint32_t sum = ~0u;
    while (size--) sum = table[(sum ^ *bytes++) & 255] ^ sum >> 8;
    return ~sum;
}

ROUTINE uint32_t running_sums(const unsigned char *bytes, size_t size) {
    uint32_t low = 1, high = 0;
    for (size_t start = 0; start < size; start += 4096) {
        size_t end = start + 4096 < size ? start + 4096 : size;
        for (size_t i = start; i < end; i++) high += low += bytes[i];
        low %= 65521, high %= 65521;
    }
    return high << 16 | low;
}

ROUTINE uint64_t mix(const unsigned char *bytes, size_t size) {
    uint64_t lanes[4] = {1, 2, 3, 4};
    for (; size >= 32; size -= 32) {
        for (int lane = 0; lane < 4; lane++, bytes += 8) {
            uint64_t word;
            memcpy(&word, bytes, 8);
            word = lanes[lane] + word * 0x9e3779b97f4a7c15u;
            lanes[lane] = (word << 29 | word >> 35) * 0xd1342543de82ef95u;
        }
    }
    return lanes[0] ^ lanes[1] ^ lanes[2] ^ lanes[3];
}

void prepare(void) {
    random_text(data, sizeof data);
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++) table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320u : 0);
    }
}

uint64_t run(void) {
    uint64_t sum = crc(data, sizeof data);
    for (int i = 0; i < 4; i++) sum += running_sums(data + i, sizeof data - i);
    for (int i = 0; i < 24; i++) sum += mix(data + i, sizeof data - i);
    return sum;
}
