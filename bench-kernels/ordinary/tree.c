// Insertions into an AVL tree, and look-ups in it.
#include "common.h"

typedef struct Node { struct Node *child[2]; int key, height; } Node;
static int keys[6000];
static Node pool[COUNT(keys)], *next_free;

static int height(const Node *node) { return node ? node->height : 0; }

static Node *measure(Node *node) {
    int left = height(node->child[0]), right = height(node->child[1]);
    node->height = 1 + (left > right ? left : right);
    return node;
}

static Node *raise_child(Node *node, int side) {
    Node *child = node->child[side];
    node->child[side] = child->child[!side];
    child->child[!side] = measure(node);
    return measure(child);
}

ROUTINE Node *insert(Node *node, int key) {
    if (!node) return *next_free = (Node){{0, 0}, key, 1}, next_free++;
    if (key == node->key) return node;
    int side = key > node->key;
    Node *child = node->child[side] = insert(node->child[side], key);
    if (child->height - height(node->child[!side]) < 2) return measure(node);
    if (height(child->child[!side]) > height(child->child[side])) node->child[side] = raise_child(child, !side);
    return raise_child(node, side);
}

ROUTINE int contains(const Node *node, int key) {
    while (node && node->key != key) node = key < node->key ? node->child[0] : node->child[1];
    return node != 0;
}

void prepare(void) {
    for (size_t i = 0; i < COUNT(keys); i++) keys[i] = random_bits() % 20000;
}

uint64_t run(void) {
    Node *root = 0;
    uint64_t found = 0;
    next_free = pool;
    for (size_t i = 0; i < COUNT(keys); i++) root = insert(root, keys[i]);
    for (size_t i = 0; i < COUNT(keys); i++) found += contains(root, keys[i] ^ 1);
    return found + root->height;
}
