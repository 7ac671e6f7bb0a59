// compare_strings(same 80, same 80)
#include <stdint.h>

int compare_strings(const char *a, const char *b) {
    while (*a && *a == *b) {
        a++;
        b++;
    }
    return *a - *b;
}
