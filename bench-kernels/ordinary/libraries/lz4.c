// A round trip through LZ4.
#include "lz4-sys/liblz4/lib/lz4.c"
#include "../common.h"

static unsigned char text[100000], packed[2 * sizeof text], unpacked[sizeof text];

void prepare(void) { random_text(text, sizeof text); }

uint64_t run(void) {
    int size = LZ4_compress_default((char *)text, (char *)packed, sizeof text, sizeof packed);
    LZ4_decompress_safe((char *)packed, (char *)unpacked, size, sizeof unpacked);
    return 2 * size + !memcmp(text, unpacked, sizeof text);
}
