/* The exported driver, with its accesses sent to functions that a test supplies. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif
uint32_t bus_read(uintptr_t address);
void bus_write(uintptr_t address, uint32_t value);
void barrier(void);
int interrupted(void);
void hold_reads(int held);
void firmware(void);
#ifdef __cplusplus
}
#endif

#define NPU_READ(base, offset) bus_read((base) + (offset))
#define NPU_WRITE(base, offset, value) bus_write((base) + (offset), value)
#define NPU_BARRIER() barrier()
#include "npu.h"

#define BASE 0x40000000u
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
