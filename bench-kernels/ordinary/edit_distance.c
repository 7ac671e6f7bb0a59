#include "common.h"

static unsigned char text[1200];

static int least(int a, int b) { return a < b ? a : b; }

ROUTINE int edit_distance(const unsigned char *a, int a_size, const unsigned char *b, int b_size) {
    int row[1024];
    for (int j = 0; j <= b_size; j++) row[j] = j;
    for (int i = 1; i <= a_size; i++) {
        int diagonal = row[0];
        row[0] = i;
        for (int j = 1; j <= b_size; j++) {
            int above = row[j];
            row[j] = least(least(above, row[j - 1]) + 1, diagonal + (a[i - 1] != b[j - 1]));
            diagonal = above;
        }
    }
    return row[b_size];
}

void prepare(void) { random_text(text, sizeof text); }

uint64_t run(void) { return edit_distance(text, 600, text + 600, 600); }
