#include "common.h"

static int input[20000], work[COUNT(input)];

ROUTINE void quicksort(int *a, int count) {
    while (count > 12) {
        int pivot = a[count / 2], i = 0, j = count - 1;
        while (i <= j) {
            while (a[i] < pivot) i++;
            while (a[j] > pivot) j--;
            if (i <= j) {
                int held = a[i];
                a[i++] = a[j];
                a[j--] = held;
            }
        }
        quicksort(a, j + 1);
        a += i;
        count -= i;
    }
    for (int i = 1; i < count; i++) {
        int held = a[i], j = i;
        for (; j > 0 && a[j - 1] > held; j--) a[j] = a[j - 1];
        a[j] = held;
    }
}

void prepare(void) {
    for (size_t i = 0; i < COUNT(input); i++) input[i] = random_bits();
}

uint64_t run(void) {
    memcpy(work, input, sizeof work);
    quicksort(work, COUNT(work));
    return work[100] ^ work[15000];
}
