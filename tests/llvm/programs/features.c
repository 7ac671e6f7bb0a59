/* Each exported function takes 64 words, and overwrites some of them with results. */
#include <immintrin.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define APART static __attribute__((noinline))
typedef uint64_t word;
typedef unsigned __int128 wide;

struct big { word a; char b; double c; short d[5]; };
struct point { float x, y, z; };
struct mixed { int a; double b; };
struct __attribute__((packed)) fields { unsigned a : 3; int b : 29; word c : 47; bool d : 1; };

APART struct big twist(struct big s, signed char k) { s.a ^= k; s.d[k & 3] += s.b; s.c *= 0.5; return s; }
APART struct point scale(struct point p, float k) { return (struct point){p.y * k, p.z + k, p.x - k}; }
APART struct mixed swap(struct mixed m, unsigned short k) { return (struct mixed){(int)m.b + k, m.a}; }
APART wide spread(int a, wide b, int c, int d, wide e, word f, wide g) { return (b ^ e) * g + a - c * (word)d + f; }
static struct big (*volatile twister)(struct big, signed char) = twist;
static struct point (*volatile scaler)(struct point, float) = scale;

void structs(word *w) {
    struct big s = {w[0], w[1], (int)w[2], {1, 2, 3, w[3]}};
    struct big t = twister(twist(s, w[4]), w[5]);
    w[32] = t.a + s.a + t.d[0] + t.d[1] + t.d[2] + t.d[3] + (long)t.c;
    struct point p = scaler((struct point){(short)w[6], (short)w[7], 3}, (char)w[8]);
    memcpy(&w[33], &p, sizeof p);
    struct mixed m = swap((struct mixed){w[9], (short)w[10]}, w[11]);
    w[35] = m.a + (long)m.b;
    struct fields f = {w[12], w[13], w[14], w[15]};
    f.b /= 3; f.c += f.a;
    w[36] = f.a + f.b + f.c + f.d;
    wide x = spread(w[0], (wide)w[1] << 64 | w[2], w[3], w[4], w[5], w[6], (wide)w[7] << 40);
    w[37] = x, w[38] = x >> 64;
}

__attribute__((ms_abi)) APART double windows(int a, double b, word c, float d, short e, double f) { return a + b * d + (c >> 40) - e * f; }
static __attribute__((ms_abi)) double (*volatile windows_pointer)(int, double, word, float, short, double) = windows;
void conventions(word *w) { w[32] = (long)windows_pointer(w[0], (short)w[1], w[2], (char)w[3], w[4], 2.5); }

static struct node { const struct node *next; const char *name; int value; } nodes[3] = {
    {&nodes[2], "first", -1}, {0, "x\n\"second\\" + 1, 20}, {nodes + 1, "\xff", 300}};
static const int *const inside[] = {&nodes[1].value, &nodes[2].value};
static const uintptr_t as_number = (uintptr_t)&nodes[1] + 8;
static const union { double d; char c[12]; } odd = {.d = -1.25};
static short sparse[400] = {[7] = 1, [390] = -2};
extern int alias_of_twice(int) __attribute__((alias("twice")));
int twice(int x) { return 2u * x; }

APART const char *name_of(int k) {
    switch (k) { case 0: return "zero"; case 1: return "one"; case 2: return "two"; case 3: return "three"; case 4: return "four"; default: return "many"; }
}

void globals(word *w) {
    word sum = 0;
    for (const struct node *n = &nodes[w[0] % 3]; n; n = n->next) sum = sum * 31 + n->value + n->name[0] + n->name[1];
    w[32] = sum + *inside[w[1] & 1] + (*(const char **)as_number)[2] + odd.c[w[2] % 8] + sparse[w[3] % 400] + sparse[390];
    w[33] = name_of(w[4] & 7)[1] + alias_of_twice(w[5]);
}

void control(word *w) {
    word state = w[0];
    for (int i = 1; i < 30; i++) {
        switch ((w[i] ^ state) % 13) {
        case 0: case 5: state += i; break;
        case 1: state *= 3; /* and on */
        case 2: state ^= w[i]; continue;
        case 3: goto inner;
        case 7: if (state & 64) goto done; break;
        case 12: while (state & 1) { inner: state >>= 1; } break;
        default: state = state << 7 | state >> 57;
        }
        state++;
    }
done:
    w[32] = state;
}

void carries(word *w) {
    unsigned char carry = w[16], borrow = 0;
    unsigned long long result, chain = w[17] & 1;
    for (int i = 0; i < 4; i++) {
        carry = _addcarry_u64(carry, w[i], w[i + 4], &result), w[32 + i] = result;
        borrow = _subborrow_u64(borrow, w[i], w[i + 8], &result), w[36 + i] = result;
        w[40 + i] = __builtin_addcll(w[i], w[i + 12], chain, &chain);
    }
    long product; int sum;
    w[44] = carry + 2 * borrow + 4 * chain + 8 * __builtin_mul_overflow((long)w[0], (long)w[1], &product);
    w[45] = product + (word)__builtin_add_overflow(w[2], (int)w[3], &sum);
    w[46] = sum;
    unsigned _BitInt(128) quotient = ((wide)w[4] << 64 | w[5]) / (w[6] | 1);
    w[47] = quotient >> 30;
}

void barriers(word *w) {
    word a = w[0], b = w[1], c = w[2], *p = &w[3];
    __asm__("" : "+r"(a), "+r"(p));
    __asm__ volatile("# %0" : "+rm"(b));
    __asm__ volatile("" : : "r"(&c) : "memory");
    __asm__("" : "+m"(c));
    w[32] = a - b * c + *p;
}

void loops(word *w) {
    unsigned char bytes[128]; short halves[64]; unsigned most = 0; int count = 0; word sum = 0;
    memcpy(bytes, w, sizeof bytes), memcpy(halves, w + 16, sizeof halves);
    int n = w[0] % 64;
    for (int i = 0; i < n; i++) sum += bytes[i] * halves[i];
    for (int i = 0; i < 2 * n; i++) most = bytes[i] > most ? bytes[i] : most, count += bytes[i] > 100;
    for (int i = 0; i < n; i++) if (bytes[i] & 1) halves[i] = bytes[127 - i] + bytes[i] > 255 ? 255 : -halves[i];
    for (int i = 0; i < n; i++) sum += halves[bytes[i] & 63];
    memmove(bytes + 1, bytes, n), memset(bytes + 70, count, n / 2);
    memcpy(w + 32, bytes, sizeof bytes), memcpy(w + 48, halves, sizeof halves);
    w[1] = sum + most + (memcmp(bytes, bytes + 64, n) > 0);
}
