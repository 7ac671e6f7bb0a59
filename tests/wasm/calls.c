// Variadic calls, structures by value, function pointers in data, wide integers and block moves.

int printf(const char *, ...);

struct record {
    char tag;
    long long values[12];
    double weight;
};

__attribute__((noinline)) struct record doubled(struct record record, int count) {
    for (int i = 0; i < count; i++) record.values[i] *= 2;
    record.weight *= 2;
    return record;
}

static int add(int a, int b) { return a + b; }
static int subtract(int a, int b) { return a - b; }
int (*operations[])(int, int) = {add, subtract};

__attribute__((noinline)) __int128 quotient(__int128 a, long long b) { return a / b; }

volatile int seven = 7;

int main(void) {
    struct record first = {'x', {1, -2, 3, [11] = 1LL << 40}, 0.75}, second = doubled(first, seven + 5);
    printf("%d %lld %f %d %lld %f\n", first.tag, first.values[11], first.weight, -seven, second.values[11], second.weight);
    printf("%d %d\n", operations[seven & 1](9, 4), operations[seven & 2 ? 0 : 1](9, 4));
    __int128 wide = quotient(-((__int128)seven << 100), 1000003);
    printf("%lld %llu %f\n", (long long)(wide >> 64), (unsigned long long)wide, (double)wide);
    __builtin_memset(second.values, seven, seven * 3);
    __builtin_memmove(second.values + 1, second.values, seven * 8);
    printf("%llX %llX %lld\n", second.values[1], second.values[3], second.values[11]);
    return 0;
}
