// A stack machine that counts the steps of Collatz sequences.
#include "common.h"

enum { PUSH, LOAD, STORE, ADD, SUB, MUL, AND, SHIFT, LESS, JUMP, JUMP_IF_ZERO, DUPLICATE, HALT };

static const int16_t program[] = {
    /*  0 */ LOAD, 0, STORE, 1,
    /*  4 */ PUSH, 1, LOAD, 1, LESS, JUMP_IF_ZERO, 46,
    /* 11 */ LOAD, 2, PUSH, 1, ADD, STORE, 2,
    /* 18 */ LOAD, 1, DUPLICATE, PUSH, 1, AND, JUMP_IF_ZERO, 36,
    /* 26 */ PUSH, 3, MUL, PUSH, 1, ADD, STORE, 1, JUMP, 4,
    /* 36 */ PUSH, 1, SHIFT, STORE, 1, JUMP, 4, HALT, HALT, HALT,
    /* 46 */ LOAD, 0, PUSH, 1, SUB, DUPLICATE, STORE, 0, JUMP_IF_ZERO, 58, JUMP, 0,
    /* 58 */ HALT,
};

ROUTINE void execute(const int16_t *code, int64_t *variables) {
    int64_t stack[32], *top = stack;
    for (const int16_t *next = code;;) {
        switch (*next++) {
        case PUSH: *++top = *next++; break;
        case LOAD: *++top = variables[*next++]; break;
        case STORE: variables[*next++] = *top--; break;
        case ADD: top--; top[0] += top[1]; break;
        case SUB: top--; top[0] -= top[1]; break;
        case MUL: top--; top[0] *= top[1]; break;
        case AND: top--; top[0] &= top[1]; break;
        case SHIFT: top--; top[0] >>= top[1]; break;
        case LESS: top--; top[0] = top[0] < top[1]; break;
        case JUMP: next = code + *next; break;
        case JUMP_IF_ZERO: next = *top-- ? next + 1 : code + *next; break;
        case DUPLICATE: top++; top[0] = top[-1]; break;
        default: return;
        }
    }
}

void prepare(void) {}

uint64_t run(void) {
    int64_t variables[3] = {400, 0, 0};
    execute(program, variables);
    return variables[2];
}
