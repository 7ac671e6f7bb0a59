// zlib's compressor.
#include "libz-sys/src/zlib/adler32.c"
#include "libz-sys/src/zlib/compress.c"
#include "libz-sys/src/zlib/crc32.c"
#include "libz-sys/src/zlib/deflate.c"
#include "libz-sys/src/zlib/trees.c"
#undef GZIP
#include "libz-sys/src/zlib/zutil.c"
#include "../common.h"

static unsigned char text[100000], packed[2 * sizeof text];

void prepare(void) { random_text(text, sizeof text); }

uint64_t run(void) {
    uLongf size = sizeof packed;
    compress(packed, &size, text, sizeof text);
    return crc32(0, packed, size);
}
