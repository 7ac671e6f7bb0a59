/* flagmir's C API: text in; a file's contents or callable code out.
 *
 * A function that can fail returns NULL for success, and otherwise an error that the caller frees. Its `out` is then
 * left as it was. Strings are UTF-8. The functions that free accept NULL. Any number of threads may share an object
 * through the functions that take it as `const`. */

#ifndef FLAGMIR_H
#define FLAGMIR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct flagmir_compiler flagmir_compiler;
typedef struct flagmir_jit flagmir_jit;
typedef struct flagmir_error flagmir_error;

typedef enum { FLAGMIR_MIR, FLAGMIR_LLVM_IR } flagmir_language;
typedef enum { FLAGMIR_OBJECT, FLAGMIR_ASSEMBLY, FLAGMIR_HEADER } flagmir_output;

/* `size` bytes, with a zero byte after them. */
typedef struct {
    uint8_t *data;
    size_t size;
} flagmir_bytes;

/* The address of a function or of data that JIT code imports by this name. */
typedef struct {
    const char *name;
    const void *address;
} flagmir_import;

/* `target` is an architecture such as "x86_64", or a triple; NULL is this machine. A `cpu` of NULL is the target's
 * baseline, or with no target, all that this machine has. */
flagmir_error *flagmir_compiler_new(const char *target, const char *cpu, flagmir_compiler **out);

/* Sets one of the command's options: "timing" to "constant" or "variable", "opt" to "speed" or "size", "disable-pass"
 * to a pass, or "reserve" to a register. */
flagmir_error *flagmir_compiler_set(flagmir_compiler *compiler, const char *option, const char *value);

void flagmir_compiler_free(flagmir_compiler *compiler);

/* Compiles `size` bytes of text into the contents of a file. */
flagmir_error *flagmir_compile(const flagmir_compiler *compiler, flagmir_language language, const char *text,
                               size_t size, flagmir_output output, flagmir_bytes *out);

void flagmir_bytes_free(flagmir_bytes bytes);

/* Compiles text into this process. An import that is not listed is looked up in the process and its C libraries. The
 * result does not need the compiler to live on. */
flagmir_error *flagmir_jit_new(const flagmir_compiler *compiler, flagmir_language language, const char *text,
                               size_t size, const flagmir_import *imports, size_t import_count, flagmir_jit **out);

/* The address of a symbol that is not private, valid until the JIT is freed. Unless `type` is NULL, the symbol must be a
 * function of that type, written as in "(ptr, i64) -> (i64)". */
flagmir_error *flagmir_jit_symbol(const flagmir_jit *jit, const char *name, const char *type, const void **out);

void flagmir_jit_free(flagmir_jit *jit);

/* What went wrong, without its place. It lives as long as the error. */
const char *flagmir_error_message(const flagmir_error *error);

/* The place in the text, counted from 1; 0 if the error has none. */
uint32_t flagmir_error_line(const flagmir_error *error);
uint32_t flagmir_error_column(const flagmir_error *error);

void flagmir_error_free(flagmir_error *error);

#ifdef __cplusplus
}
#endif

#endif
