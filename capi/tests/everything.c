// Each function of the API, used well and badly.

#undef NDEBUG
#include <assert.h>
#include <flagmir.h>
#include <string.h>

#define TEXT(text) text, sizeof text - 1

static const char TWICE[] =
    "declare i32 @once(i32)\n"
    "@answer = global i32 42\n"
    "define i32 @twice(i32 %x) {\n"
    "  %y = call i32 @once(i32 %x)\n"
    "  %z = call i32 @once(i32 %y)\n"
    "  ret i32 %z\n"
    "}\n";

static int once(int x) { return 3 * x; }

static void fails(flagmir_error *error, const char *words, uint32_t line) {
    assert(error && strstr(flagmir_error_message(error), words) && flagmir_error_line(error) == line);
    assert((flagmir_error_column(error) != 0) == (line != 0));
    flagmir_error_free(error);
}

int main(void) {
    flagmir_compiler *compiler = NULL, *foreign;
    fails(flagmir_compiler_new("vax", NULL, &compiler), "no target `vax`", 0);
    fails(flagmir_compiler_new("\xff", NULL, &compiler), "UTF-8", 0);
    fails(flagmir_compiler_new(NULL, NULL, NULL), "`out` is null", 0);
    assert(!compiler && !flagmir_compiler_new(NULL, "baseline", &compiler));
    assert(!flagmir_compiler_new("wasm32", NULL, &foreign));

    assert(!flagmir_compiler_set(compiler, "timing", "variable") && !flagmir_compiler_set(compiler, "opt", "size"));
    assert(!flagmir_compiler_set(compiler, "disable-pass", "unroll"));
    fails(flagmir_compiler_set(compiler, "disable-pass", "allocate"), "cannot be turned off", 0);
    fails(flagmir_compiler_set(compiler, "opt", "fun"), "no option", 0);
    fails(flagmir_compiler_set(NULL, "opt", "size"), "`compiler` is null", 0);

    flagmir_bytes bytes = {NULL, 0};
    flagmir_bytes_free(bytes);
    fails(flagmir_compile(compiler, FLAGMIR_MIR, TEXT("func @f() {\n  frob\n}"), FLAGMIR_OBJECT, &bytes), "frob", 2);
    fails(flagmir_compile(compiler, FLAGMIR_MIR, NULL, 1, FLAGMIR_OBJECT, &bytes), "`text` is null", 0);
    fails(flagmir_compile(compiler, (flagmir_language)9, TEXT(""), FLAGMIR_OBJECT, &bytes), "flagmir_language", 0);
    fails(flagmir_compile(compiler, FLAGMIR_MIR, NULL, 0, (flagmir_output)9, &bytes), "flagmir_output", 0);
    assert(!flagmir_compile(compiler, FLAGMIR_LLVM_IR, TEXT(TWICE), FLAGMIR_HEADER, &bytes));
    assert(strlen((char *)bytes.data) == bytes.size && strstr((char *)bytes.data, "twice("));
    flagmir_bytes_free(bytes);
    assert(!flagmir_compile(foreign, FLAGMIR_MIR, TEXT("func @f() {\n  return\n}"), FLAGMIR_ASSEMBLY, &bytes));
    assert(strstr((char *)bytes.data, "(export \"f\""));
    flagmir_bytes_free(bytes);

    flagmir_jit *jit;
    flagmir_import import = {"once", (const void *)once};
    fails(flagmir_jit_new(foreign, FLAGMIR_MIR, NULL, 0, NULL, 0, &jit), "engine", 0);
    flagmir_error *missing = flagmir_jit_new(compiler, FLAGMIR_LLVM_IR, TEXT(TWICE), NULL, 0, &jit);
    assert(strstr(flagmir_error_message(missing), "once"));
    flagmir_error_free(missing);
    assert(!flagmir_jit_new(compiler, FLAGMIR_LLVM_IR, TEXT(TWICE), &import, 1, &jit));
    flagmir_compiler_free(compiler);
    flagmir_compiler_free(foreign);

    const void *address;
    fails(flagmir_jit_symbol(jit, "thrice", NULL, &address), "thrice", 0);
    fails(flagmir_jit_symbol(jit, "twice", "(i64) -> (i32)", &address), "is (i32)->(i32)", 0);
    fails(flagmir_jit_symbol(jit, "answer", "() -> ()", &address), "is data", 0);
    assert(!flagmir_jit_symbol(jit, "answer", NULL, &address) && *(const int *)address == 42);
    assert(!flagmir_jit_symbol(jit, "twice", "(i32)->(i32)", &address) && ((int (*)(int))address)(2) == 18);
    flagmir_jit_free(jit);

    flagmir_jit_free(NULL);
    flagmir_compiler_free(NULL);
    flagmir_error_free(NULL);
    return 0;
}
