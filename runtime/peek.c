#include "common/base/hash.h"
#include "runtime/decoder.h"

#define BLOCK_BYTES 1024
#define BLOCKS 256

typedef struct Block {
    uint64_t generation, address;
    bool is_read;
    uint8_t bytes[BLOCK_BYTES];
} Block;

static uint64_t generation = 1, last_batch;

void target_forget_peeks(void) {
    generation++;
}

static const Block *find_block(const Target *t, uint64_t address) {
    generation += t->batch != last_batch;
    last_batch = t->batch;
    static Block blocks[BLOCKS];
    Block *b = &blocks[hash_u64(address) % BLOCKS];
    if (b->generation != generation || b->address != address) {
        b->generation = generation;
        b->address = address;
        b->is_read = target_read(t, address, b->bytes, sizeof b->bytes);
    }
    return b->is_read ? b : NULL;
}

bool target_peek(const Target *t, uint64_t address, void *out, size_t size) {
    for (size_t done = 0; done < size;) {
        size_t offset = (address + done) % BLOCK_BYTES;
        size_t part = MIN(size - done, BLOCK_BYTES - offset);
        const Block *b = find_block(t, address + done - offset);
        if (!b)
            return false;
        memcpy((uint8_t *)out + done, b->bytes + offset, part);
        done += part;
    }
    return true;
}

uint64_t target_peek_word(const Target *t, uint64_t address) {
    uint64_t word;
    return target_peek(t, address, &word, sizeof word) ? word : 0;
}
