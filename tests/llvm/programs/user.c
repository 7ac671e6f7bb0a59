/* The program that uses library.c. */
#include <stdio.h>
typedef unsigned long long word;
typedef word frame(word, word, word, double);

int user_data[4] = {10, 20, 30, 40};
word user_function(word x) { return 3 * x + 1; }
int overridden(void) { return 9; }

extern int counter;
extern word variable, (*const callbacks[2])(word);
extern const short table[3];
void *address_of_user_function(void), describe(char *, int);
frame small_frame, large_frame, huge_frame, aligned_frame;
__attribute__((ms_abi)) frame windows_frame;

int main(void) {
    char line[100];
    for (int x = 0; x < 7; x++) variable += x, describe(line, x), puts(line);
    printf("%d %d %d %d\n", counter, (int)((word)table % 64), callbacks[1] == user_function, address_of_user_function() == user_function);
    for (word a = 2; a != -2ull; a -= 2)
        printf("%llu %llu %llu %llu %llu\n", small_frame(a, 3, 4, 1.5), large_frame(a, 5, 6, 2), huge_frame(a, 1, 2, 3), aligned_frame(a, 7, 8, 4), windows_frame(a, 9, 1, 5));
}
