// A byte-oriented LZ77 compressor with hash chains, and its decompressor.
#include "common.h"

static unsigned char text[60000], packed[2 * sizeof text], unpacked[sizeof text];
static uint16_t heads[4096], earlier[sizeof text];

ROUTINE size_t pack(const unsigned char *in, int size, unsigned char *out) {
    unsigned char *start = out;
    memset(heads, 0, sizeof heads);
    for (int at = 0; at < size;) {
        int best = 0, distance = 0, limit = size - at < 127 ? size - at : 127;
        if (limit >= 3) {
            unsigned hash = (in[at] << 16 | in[at + 1] << 8 | in[at + 2]) * 2654435761u >> 20;
            for (int from = heads[hash], tries = 8; from && tries--; from = earlier[from]) {
                int length = 0;
                while (length < limit && in[from + length] == in[at + length]) length++;
                if (length > best) best = length, distance = at - from;
            }
            earlier[at] = heads[hash];
            heads[hash] = at;
        }
        if (best < 4) *out++ = in[at++];
        else *out++ = 128 | best, *out++ = distance, *out++ = distance >> 8, at += best;
    }
    return out - start;
}

ROUTINE void unpack(const unsigned char *in, size_t size, unsigned char *out) {
    for (const unsigned char *end = in + size; in < end;) {
        unsigned code = *in++;
        if (code < 128) { *out++ = code; continue; }
        const unsigned char *from = out - (in[0] | in[1] << 8);
        for (in += 2, code &= 127; code--;) *out++ = *from++;
    }
}

void prepare(void) { random_text(text, sizeof text); }

uint64_t run(void) {
    size_t size = pack(text, sizeof text, packed);
    unpack(packed, size, unpacked);
    return size + !memcmp(text, unpacked, sizeof text);
}
