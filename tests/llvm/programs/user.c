/* The program that uses library.c. */
int printf(const char *, ...), puts(const char *);
typedef unsigned long long word;
typedef word frame(word, word, word, double);

int user_data[4] = {10, 20, 30, 40};
static void *caller_of_main;

word user_function(word x) {
#ifdef _WIN32
    /* The system's unwinder must get through every frame between here and main. */
    unsigned short RtlCaptureStackBackTrace(unsigned, unsigned, void **, unsigned *);
    void *callers[8];
    int count = RtlCaptureStackBackTrace(0, 8, callers, 0);
    while (count > 0 && callers[count - 1] != caller_of_main) count--;
    if (count == 0) puts("the unwinder is lost");
#endif
    return 3 * x + 1;
}

int overridden(void) { return 9; }

extern int counter;
extern word variable, (*const callbacks[2])(word);
extern const short table[3];
void *address_of_user_function(void), describe(char *, int);
frame small_frame, large_frame, huge_frame, aligned_frame;
__attribute__((ms_abi)) frame windows_frame;

int main(void) {
    char line[100];
    caller_of_main = __builtin_return_address(0);
    for (int x = 0; x < 7; x++) variable += x, describe(line, x), puts(line);
    printf("%d %d %d %d\n", counter, (int)((word)table % 64), callbacks[1] == user_function, address_of_user_function() == user_function);
    for (word a = 2; a != -2ull; a -= 2)
        printf("%llu %llu %llu %llu %llu\n", small_frame(a, 3, 4, 1.5), large_frame(a, 5, 6, 2), huge_frame(a, 1, 2, 3), aligned_frame(a, 7, 8, 4), windows_frame(a, 9, 1, 5));
}

#ifdef _WIN32
int _fltused;
void exit(int);
void start(void) { exit(main()); }
#endif
