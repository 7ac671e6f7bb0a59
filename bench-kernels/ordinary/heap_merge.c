// Heapsort of records through a comparison callback, then a bottom-up merge sort of their keys.
#include "common.h"

typedef struct { uint32_t key, payload; } Record;
static Record input[8000], work[COUNT(input)];
static uint32_t keys[2][COUNT(input)];

static int by_key(const Record *a, const Record *b) { return (a->key > b->key) - (a->key < b->key); }

ROUTINE void heap_sort(Record *a, size_t count, int (*compare)(const Record *, const Record *)) {
    for (size_t start = count / 2, end = count; end > 1;) {
        Record held = start ? a[--start] : a[--end];
        if (start == 0 && end < count) a[end] = a[0];
        size_t hole = start;
        for (size_t child; (child = 2 * hole + 1) < end; hole = child) {
            if (child + 1 < end && compare(&a[child], &a[child + 1]) < 0) child++;
            if (compare(&held, &a[child]) >= 0) break;
            a[hole] = a[child];
        }
        a[hole] = held;
    }
}

ROUTINE uint32_t *merge_sort(uint32_t *from, uint32_t *to, size_t count) {
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t low = 0; low < count; low += 2 * width) {
            size_t middle = low + width < count ? low + width : count;
            size_t high = middle + width < count ? middle + width : count, i = low, j = middle, k = low;
            while (i < middle && j < high) to[k++] = from[j] < from[i] ? from[j++] : from[i++];
            while (i < middle) to[k++] = from[i++];
            while (j < high) to[k++] = from[j++];
        }
        uint32_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

void prepare(void) {
    for (size_t i = 0; i < COUNT(input); i++) input[i] = (Record){random_bits(), random_bits()};
}

uint64_t run(void) {
    memcpy(work, input, sizeof work);
    heap_sort(work, COUNT(work), by_key);
    for (size_t i = 0; i < COUNT(work); i++) keys[0][i] = work[i].payload;
    return work[77].key + merge_sort(keys[0], keys[1], COUNT(work))[77];
}
