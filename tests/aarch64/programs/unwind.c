/* With FRAMES, functions with each kind of frame, which call each other. Without, a program that unwinds through them,
 * and checks that the unwinder finds the registers that `main` had. */
typedef unsigned long word;
word innermost(void), plain(word), crowded(volatile word *, volatile double *), large(word), aligned(word);

#ifdef FRAMES
#define APART __attribute__((noinline))
#define TEN(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9)
#define LOAD(n) word w##n = *w; double d##n = *d;
#define STORE(n) *w = w##n; *d = d##n;
APART word aligned(word x) { _Alignas(256) volatile word w[3]; w[x] = innermost(); return w[1]; }
APART word large(word x) { volatile word w[70000]; w[x] = aligned(x); return w[1]; }
APART word crowded(volatile word *w, volatile double *d) { TEN(LOAD) word r = large(w0); TEN(STORE) return r; }
APART word plain(word x) {
    volatile word w = x;
    volatile double d = 1;
    if (crowded(&w, &d) == 99) return 1;
    return 2 + crowded(&w, &d);
}
#else
#include <stdio.h>
#include <unwind.h>
int main(void);

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *depth) {
    if (_Unwind_GetRegionStart(context) != (word)main) return ++*(word *)depth, _URC_NO_REASON;
    printf("%lu deep: %lu %lu\n", *(word *)depth, _Unwind_GetGR(context, 19), _Unwind_GetGR(context, 28));
    return _URC_END_OF_STACK;
}

word innermost(void) { word depth = 0; _Unwind_Backtrace(visit, &depth); return depth; }

int main(void) {
    __asm__ volatile("mov x19, 1919\n mov x28, 2828" ::: "x19", "x28");
    return plain(1) != 7;
}
#endif
