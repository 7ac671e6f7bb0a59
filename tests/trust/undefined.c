// Calls functions with secrets that valgrind takes for undefined, and prints how often it objects to each.

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <valgrind/memcheck.h>

typedef uint64_t function(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

// A letter for each argument: a pointer to secrets (p) or not (q), a secret (s), or a public length (n).
static void try(function *callee, const char *letters) {
    static uint64_t arrays[5][200];
    unsigned before = VALGRIND_COUNT_ERRORS;
    for (uint64_t length = 1; length <= 70; length++) {
        uint64_t args[5];
        for (int i = 0; i < 5; i++) {
            memset(arrays[i], 0x5a, sizeof arrays[i]);
            args[i] = letters[i] == 'p' || letters[i] == 'q' ? (uint64_t)arrays[i] : length;
            if (letters[i] == 'p') VALGRIND_MAKE_MEM_UNDEFINED(arrays[i], sizeof arrays[i]);
            if (letters[i] == 's') VALGRIND_MAKE_MEM_UNDEFINED(&args[i], sizeof args[i]);
        }
        callee(args[0], args[1], args[2], args[3], args[4]);
    }
    printf("%u\n", VALGRIND_COUNT_ERRORS - before);
}

int main(void) {
#include "calls.h"
}
