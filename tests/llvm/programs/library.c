/* One of each kind of symbol, reference and frame. It needs no headers, so that it compiles for any system. */
#define APART __attribute__((noinline))
typedef unsigned long long word;

extern int user_data[4];
extern word user_function(word);
extern int snprintf(char *, __SIZE_TYPE__, const char *, ...);

int counter;
char zeroed[100000];
word variable = 5;
const short table[3] __attribute__((aligned(64))) = {1, -2, 3};
word (*const callbacks[2])(word) = {0, user_function};
int *inside = &user_data[2];
__attribute__((weak)) int weak_data;
static unsigned char flags[4];

__attribute__((weak)) int overridden(void) { return 1; }
__attribute__((weak)) int kept(void) { return 2; }
__attribute__((visibility("hidden"))) APART int hidden(int x) { flags[1] = 7; flags[x & 3] ^= 1; return flags[1] + counter++; }

static APART double chosen(int x, double y) {
    switch (x) {
    case 0: return y * 1.5;
    case 1: return y + user_data[1];
    case 2: return -y;
    case 3: return y / 8;
    case 4: return user_function(x);
    case 5: return y * y;
    default: return 0.25;
    }
}

void *address_of_user_function(void) { return (void *)user_function; }

void describe(char *out, int x) {
    zeroed[99999] += 3;
    snprintf(out, 100, "{%d %d %d %d} \"%g\" %d\\", overridden(), kept(), hidden(x), *inside + weak_data, chosen(x, 3), (int)variable + table[x % 3] + zeroed[99999]);
}

/* Each frame keeps many values across a call, and has two ways out. */
#define FRAME(name, bytes, alignment) \
    word name(word a, word b, word c, double d) { \
        if (a == 0) return b; \
        volatile char room[bytes] __attribute__((aligned(alignment))); \
        room[a % bytes] = 1; \
        word e = user_function(a), f = user_function(b), g = user_function(c), h = user_function((word)&room % alignment); \
        double i = d * (int)user_function(e); \
        return user_function(f) ? a + b * c + e * f + g * h + (long long)(i + d) + room[a % bytes] : g; \
    }
FRAME(small_frame, 8, 8)
FRAME(large_frame, 9000, 16)
FRAME(huge_frame, 600000, 16)
FRAME(aligned_frame, 200, 128)
__attribute__((ms_abi)) FRAME(windows_frame, 40, 64)
