/* Makes calls for a test that runs on another architecture. The input is a list of calls, each a name of 64 bytes and
 * then four counted lists of 64-bit words: origins, dimensions, steps and memory. The output is each call's memory. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int64_t *read_list(FILE *file, int64_t *count) {
  if (fread(count, 8, 1, file) != 1) abort();
  int64_t *words = malloc(8 * *count + 8);
  if (fread(words, 8, *count, file) != (size_t)*count) abort();
  return words;
}

int main(int argc, char **argv) {
  void *library = argc == 4 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library) return fprintf(stderr, "%s\n", dlerror());
  FILE *input = fopen(argv[2], "rb"), *output = fopen(argv[3], "wb");
  for (char name[64]; fread(name, sizeof name, 1, input) == 1;) {
    int64_t operands, words, *args = read_list(input, &operands);
    int64_t *dimensions = read_list(input, &words), *steps = read_list(input, &words), *memory = read_list(input, &words);
    for (int64_t i = 0; i < operands; i++) args[i] += (intptr_t)memory;
    ((void (*)(int64_t *, int64_t *, int64_t *, void *))dlsym(library, name))(args, dimensions, steps, NULL);
    fwrite(memory, 8, words, output);
    free(args), free(dimensions), free(steps), free(memory);
  }
  return fclose(output);
}
