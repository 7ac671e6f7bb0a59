// Each program defines prepare(), which makes its input once, and run(), which is timed and gives a checksum.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

void prepare(void);
uint64_t run(void);

#define COUNT(array) (sizeof(array) / sizeof *(array))
// Keeps a routine general: the compiler cannot specialise it for the one input.
#define ROUTINE __attribute__((noinline))

static uint64_t random_state = 1;

static inline uint32_t random_bits(void) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return random_state >> 32;
}

// Words from a skewed vocabulary, with spaces and line ends between them.
static inline void random_text(unsigned char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        uint32_t word = (random_bits() % (1 + random_bits() % 2000) + 1) * 2654435761u;
        for (int length = 2 + word % 7; length > 0 && at < size; length--, word /= 13) text[at++] = 'a' + word % 26;
        if (at < size) text[at++] = random_bits() % 12 ? ' ' : '\n';
    }
}
