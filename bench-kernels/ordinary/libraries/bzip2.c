// A round trip through bzip2.
#define BZ_NO_STDIO
#include "bzip2-sys/bzip2-1.0.8/blocksort.c"
#include "bzip2-sys/bzip2-1.0.8/bzlib.c"
#include "bzip2-sys/bzip2-1.0.8/compress.c"
#include "bzip2-sys/bzip2-1.0.8/crctable.c"
#include "bzip2-sys/bzip2-1.0.8/decompress.c"
#include "bzip2-sys/bzip2-1.0.8/huffman.c"
#include "bzip2-sys/bzip2-1.0.8/randtable.c"
#include "../common.h"

static unsigned char text[100000], packed[2 * sizeof text], unpacked[sizeof text];

void bz_internal_error(int code) { abort(); }

void prepare(void) { random_text(text, sizeof text); }

uint64_t run(void) {
    unsigned size = sizeof packed, restored = sizeof unpacked;
    BZ2_bzBuffToBuffCompress((char *)packed, &size, (char *)text, sizeof text, 1, 0, 0);
    BZ2_bzBuffToBuffDecompress((char *)unpacked, &restored, (char *)packed, size, 0, 0);
    return 2 * size + !memcmp(text, unpacked, sizeof text);
}
