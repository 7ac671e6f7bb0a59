// move_sprites(bytes 120, 20)
#include <stdint.h>

struct sprite {
    uint8_t x, y;
    int8_t dx, dy;
    uint16_t age;
};

void move_sprites(struct sprite *sprites, uint8_t count) {
    for (uint8_t i = 0; i < count; i++) {
        struct sprite *s = &sprites[i];
        s->x += s->dx;
        s->y += s->dy;
        if (s->y >= 192)
            s->dy = -s->dy;
        s->age++;
    }
}
