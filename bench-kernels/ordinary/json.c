// A recursive-descent parser that sums up a JSON document.
#include "common.h"

typedef struct { const char *at; uint64_t sum; int failed; } Parser;
static char document[400000], *written = document;

static void skip_blanks(Parser *p) {
    while (*p->at == ' ' || *p->at == '\n' || *p->at == '\t' || *p->at == '\r') p->at++;
}

static int accept(Parser *p, char wanted) {
    skip_blanks(p);
    return *p->at == wanted && p->at++;
}

static void string(Parser *p) {
    uint64_t hash = 0;
    for (char c; (c = *p->at++) != '"'; hash = hash * 31 + c) {
        if (c == 0) { p->failed = 1; return; }
        if (c == '\\') c = *p->at++ == 'n' ? '\n' : p->at[-1];
    }
    p->sum += hash;
}

ROUTINE void value(Parser *p) {
    skip_blanks(p);
    int sign = 1;
    switch (*p->at++) {
    case '"': string(p); break;
    case 't': case 'n': p->at += 3; p->sum++; break;
    case 'f': p->at += 4; break;
    case '[':
        if (accept(p, ']')) break;
        do value(p); while (!p->failed && accept(p, ','));
        p->failed |= !accept(p, ']');
        break;
    case '{':
        while (!p->failed && accept(p, '"')) {
            string(p);
            p->failed |= !accept(p, ':');
            value(p);
            accept(p, ',');
        }
        p->failed |= !accept(p, '}');
        break;
    case '-': sign = -1; p->at++; // fall through
    case '0': case '1': case '2': case '3': case '4': case '5': case '6': case '7': case '8': case '9': {
        int64_t number = p->at[-1] - '0';
        while (*p->at >= '0' && *p->at <= '9') number = number * 10 + (*p->at++ - '0');
        p->sum += sign * number;
        break;
    }
    default: p->failed = 1;
    }
}

static void put(const char *text) { while (*text) *written++ = *text++; }

static void put_string(void) {
    put("\"");
    for (int length = 2 + random_bits() % 14; length--;) *written++ = 'a' + random_bits() % 26;
    put(random_bits() % 8 ? "\"" : "\\n\"");
}

static void put_value(int depth) {
    unsigned kind = random_bits() % (depth < 3 ? 6 : 4);
    if (kind == 0) put(random_bits() % 2 ? "true" : "false");
    else if (kind == 1) put_string();
    else if (kind < 4) {
        put(kind == 2 ? "-" : "");
        for (int digits = 1 + random_bits() % 8; digits--;) *written++ = '0' + random_bits() % 10;
    } else {
        put(kind == 4 ? "[" : "{");
        for (int items = 1 + random_bits() % 6; items--; put(items ? ",\n  " : "")) {
            if (kind == 5) put_string(), put(": ");
            put_value(depth + 1);
        }
        put(kind == 4 ? "]" : "}");
    }
}

void prepare(void) {
    for (put("["); written < document + sizeof document / 2; put(", ")) put_value(0);
    put("null]");
}

uint64_t run(void) {
    Parser parser = {document, 0, 0};
    value(&parser);
    return parser.failed ? 0 : parser.sum;
}
