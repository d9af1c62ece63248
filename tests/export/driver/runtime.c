/* The exported runtime as a shared library, whose hooks call back into test_model.py. */
#include <stddef.h>
#include <stdint.h>

uint32_t (*read_register)(uint32_t offset);
void (*write_register)(uint32_t offset, uint32_t value);
uint64_t (*bus_address)(const void *pointer);
void (*clean)(const void *pointer, size_t bytes);
void (*invalidate)(const void *pointer, size_t bytes);

#define NPU_READ(base, offset) read_register((uint32_t)(base) + (offset))
#define NPU_WRITE(base, offset, value) write_register((uint32_t)(base) + (offset), value)
#define NPU_ADDRESS(pointer) bus_address(pointer)
#define NPU_CLEAN_RANGE(pointer, bytes) clean(pointer, bytes)
#define NPU_INVALIDATE_RANGE(pointer, bytes) invalidate(pointer, bytes)
#include "npu_example.h"
#include "npu_model.h"

struct npu_model model;

int init(const void *image, void *arena, size_t bytes) { return npu_model_init(&model, 0, image, arena, bytes); }

int run(uint32_t limit) { return npu_model_run(&model, limit); }

int wait_again(uint32_t limit) { return npu_model_wait(&model, limit); }

void fill(void) { npu_example_fill(&model); }

int errors(void) { return (int)npu_example_errors(&model); }
