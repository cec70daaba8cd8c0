// A qemu plugin that counts the instructions of one call of a function, with all that follows until its next call.
// Its arguments are at=OFFSET, the function's offset in the program, skip=CALLS and out=FILE. It writes the offset and
// the count of each block of code, and ends the program. Only the main thread counts.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Packages of qemu come without the header that declares these functions.
struct qemu_plugin_tb;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, struct qemu_plugin_tb*));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb* tb, void (*callback)(unsigned, void*), int flags,
                                          void* data);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb* tb);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb* tb);
uint64_t qemu_plugin_start_code(void);
int qemu_plugin_version = 4;

struct Block {
  uint64_t offset, size, runs;
  struct Block* next;
};

static struct Block* blocks;
static uint64_t mark, skipped, calls;
static FILE* out;

static void count(unsigned thread, void* data) {
  struct Block* own = data;
  if (thread != 0) return;
  if (own->offset == mark && calls++ > skipped) {
    for (const struct Block* block = blocks; block != NULL; block = block->next) {
      if (block->runs > 0) fprintf(out, "%lu %lu\n", block->offset, block->runs * block->size);
    }
    _Exit(fclose(out));
  }
  own->runs += calls > skipped;
}

static void translate(uint64_t id, struct qemu_plugin_tb* tb) {
  struct Block* block = malloc(sizeof *block);
  *block = (struct Block){qemu_plugin_tb_vaddr(tb) - qemu_plugin_start_code(), qemu_plugin_tb_n_insns(tb), 0, blocks};
  blocks = block;
  qemu_plugin_register_vcpu_tb_exec_cb(tb, count, 0, block);
}

int qemu_plugin_install(uint64_t id, const void* info, int argc, char** argv) {
  for (int i = 0; i < argc; ++i) {
    if (strncmp(argv[i], "at=", 3) == 0) mark = strtoull(argv[i] + 3, NULL, 0);
    if (strncmp(argv[i], "skip=", 5) == 0) skipped = strtoull(argv[i] + 5, NULL, 0);
    if (strncmp(argv[i], "out=", 4) == 0) out = fopen(argv[i] + 4, "w");
  }
  qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
  return out == NULL;
}
