// Counts words in a hash table with open addressing.
#include "common.h"

typedef struct { const unsigned char *word; uint32_t hash, length, count; } Cell;
static unsigned char text[200000];
static Cell table[8192];

static Cell *find(const unsigned char *word, uint32_t length) {
    uint32_t hash = 2166136261u;
    for (uint32_t i = 0; i < length; i++) hash = (hash ^ word[i]) * 16777619u;
    for (uint32_t at = hash;; at++) {
        Cell *cell = &table[at % COUNT(table)];
        if (!cell->word) *cell = (Cell){word, hash, length, 0};
        if (cell->hash != hash || cell->length != length) continue;
        uint32_t same = 0;
        while (same < length && cell->word[same] == word[same]) same++;
        if (same == length) return cell;
    }
}

ROUTINE uint64_t count_words(const unsigned char *at, const unsigned char *end) {
    uint64_t sum = 0;
    while (at < end) {
        const unsigned char *start = at;
        while (at < end && *at >= 'a' && *at <= 'z') at++;
        if (at > start) sum += ++find(start, at - start)->count;
        else at++;
    }
    return sum;
}

void prepare(void) { random_text(text, sizeof text); }

uint64_t run(void) {
    memset(table, 0, sizeof table);
    return count_words(text, text + sizeof text);
}
