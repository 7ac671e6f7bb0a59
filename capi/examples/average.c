// Compiles a function, calls it, and writes it as an object file too.

#include <flagmir.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char TEXT[] =
    "func @average(i64 %a, i64 %b) -> i64 {\n"
    "    %x = zext i64 %a to i128\n"
    "    %y = zext i64 %b to i128\n"
    "    %sum = add i128 %x, %y\n"
    "    %half = lshr i128 %sum, 1\n"
    "    %result = trunc i128 %half to i64\n"
    "    return %result\n"
    "}\n";

static void check(flagmir_error *error) {
    if (error) {
        fprintf(stderr, "line %" PRIu32 ": %s\n", flagmir_error_line(error), flagmir_error_message(error));
        flagmir_error_free(error);
        exit(1);
    }
}

int main(void) {
    flagmir_compiler *compiler;
    check(flagmir_compiler_new(NULL, NULL, &compiler));

    flagmir_jit *jit;
    const void *address;
    check(flagmir_jit_new(compiler, FLAGMIR_MIR, TEXT, sizeof TEXT - 1, NULL, 0, &jit));
    check(flagmir_jit_symbol(jit, "average", "(i64, i64) -> (i64)", &address));
    uint64_t (*average)(uint64_t, uint64_t) = (uint64_t (*)(uint64_t, uint64_t))address;
    printf("%" PRIx64 "\n", average(UINT64_MAX, UINT64_MAX - 2));
    flagmir_jit_free(jit);

    flagmir_bytes object;
    check(flagmir_compile(compiler, FLAGMIR_MIR, TEXT, sizeof TEXT - 1, FLAGMIR_OBJECT, &object));
    FILE *file = fopen("average.o", "wb");
    int is_written = file && fwrite(object.data, 1, object.size, file) == object.size && fclose(file) == 0;
    flagmir_bytes_free(object);
    flagmir_compiler_free(compiler);
    return !is_written;
}
