// LZ4's thorough compressor.
#include "lz4-sys/liblz4/lib/lz4.c"
#include "lz4-sys/liblz4/lib/lz4hc.c"
#include "../common.h"

static unsigned char text[100000], packed[2 * sizeof text];

void prepare(void) { random_text(text, sizeof text); }

uint64_t run(void) { return LZ4_compress_HC((char *)text, (char *)packed, sizeof text, sizeof packed, 10); }
