// Dijkstra's shortest paths with a binary heap, and the N-queens search on bit masks.
#include "common.h"

enum { NODES = 4000, DEGREE = 6 };
typedef struct { uint32_t node, length; } Step;
static Step edges[NODES][DEGREE], heap[NODES * DEGREE];
static uint32_t distance[NODES];

static void push(size_t at, Step step) {
    for (; at && heap[(at - 1) / 2].length > step.length; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = step;
}

static Step pop(size_t size) {
    Step top = heap[0], last = heap[size];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && heap[child + 1].length < heap[child].length;
        if (last.length <= heap[child].length) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return top;
}

ROUTINE uint64_t shortest_paths(uint32_t start) {
    uint64_t total = 0;
    size_t size = 0;
    memset(distance, 255, sizeof distance);
    push(size++, (Step){start, distance[start] = 0});
    while (size) {
        Step here = pop(--size);
        if (here.length > distance[here.node]) continue;
        total += here.length;
        for (const Step *edge = edges[here.node]; edge < edges[here.node] + DEGREE; edge++) {
            uint32_t length = here.length + edge->length;
            if (length < distance[edge->node]) push(size++, (Step){edge->node, distance[edge->node] = length});
        }
    }
    return total;
}

ROUTINE int queens(unsigned open, unsigned left, unsigned right) {
    int found = !open;
    for (unsigned choices = open & ~(left | right); choices; choices &= choices - 1) {
        unsigned column = choices & -choices;
        found += queens(open ^ column, (left | column) << 1, (right | column) >> 1);
    }
    return found;
}

void prepare(void) {
    for (int node = 0; node < NODES; node++)
        for (int k = 0; k < DEGREE; k++) edges[node][k] = (Step){random_bits() % NODES, 1 + random_bits() % 100};
}

uint64_t run(void) { return shortest_paths(0) + queens(1023, 0, 0); }
