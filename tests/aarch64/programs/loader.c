/* Loads code and calls it, as standard input says. Every number is 64 bits. It starts by writing the addresses of
 * memcpy, memmove and memset.
 *   0, size, bytes:               puts an image at CODE
 *   1, address, 8 arguments, page: calls a function, and writes its result and the page at DATA */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CODE ((char *)0x200000000)
#define DATA ((char *)0x100000000)
#define PAGE 4096

/* Calls with junk in the registers that hold no argument, and traps unless those that must survive do. */
uint64_t checked_call(const uint64_t *request);
__asm__(".macro each what\n"
        "  .irp n, 19,20,21,22,23,24,25,26,27,28,29\n \\what x\\n, \\n\n .endr\n"
        "  .irp n, 8,9,10,11,12,13,14,15\n \\what d\\n, \\n\n .endr\n"
        ".endm\n"
        ".macro keep reg, n\n str \\reg, [sp, 8 * \\n]\n str x9, [sp, 256 + 8 * \\n]\n"
        "  ldr \\reg, [sp, 256 + 8 * \\n]\n ror x9, x9, 7\n .endm\n"
        ".macro test reg, n\n str \\reg, [sp]\n ldr x9, [sp]\n ldr x10, [sp, 256 + 8 * \\n]\n"
        "  cmp x9, x10\n b.ne 1f\n ldr \\reg, [sp, 8 * \\n]\n .endm\n"
        "checked_call:\n"
        "  sub sp, sp, 512\n str x30, [sp, 8]\n ldr x9, =0x9e3779b97f4a7c15\n each keep\n"
        "  .irp n, 8,10,11,12,13,14,15,17\n mov x\\n, x9\n .endr\n"
        "  ldr x16, [x0]\n ldp x6, x7, [x0, 56]\n ldp x4, x5, [x0, 40]\n ldp x2, x3, [x0, 24]\n ldp x0, x1, [x0, 8]\n"
        "  blr x16\n each test\n ldr x30, [sp, 8]\n add sp, sp, 512\n ret\n"
        "1: brk 2\n");

static void get(void *to, size_t size) {
    if (fread(to, 1, size, stdin) != size) exit(0);
}

static void map(void *at, size_t size, int protection) {
    if (mmap(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != at) exit(1);
}

int main(void) {
    void *library[] = {memcpy, memmove, memset};
    fwrite(library, sizeof library, 1, stdout);
    map(DATA - PAGE, 3 * PAGE, PROT_NONE);
    map(DATA, PAGE, PROT_READ | PROT_WRITE);
    for (uint64_t command, size, request[9];;) {
        fflush(stdout);
        get(&command, 8);
        if (command == 0) {
            get(&size, 8);
            map(CODE, size, PROT_READ | PROT_WRITE | PROT_EXEC);
            get(CODE, size);
            __builtin___clear_cache(CODE, CODE + size);
        } else {
            get(request, sizeof request);
            get(DATA, PAGE);
            alarm(20);
            uint64_t result = checked_call(request);
            alarm(0);
            fwrite(&result, 8, 1, stdout);
            fwrite(DATA, PAGE, 1, stdout);
        }
    }
}
