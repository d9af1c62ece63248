/* What the real registers cannot show in a short run: a carry in mid-read, other versions, and the barriers' places. */
#include <string.h>

#include "hooks.h"

static uint64_t count;
static uint32_t version, status;
static char trace[64];

static void note(const char *event) {
    if (strlen(trace) < sizeof trace - 1) strcat(trace, event);
}

uint32_t bus_read(uintptr_t address) {
    note("r");
    count++;
    if (address == BASE + NPU_REG_IDLE_LOW) return (uint32_t)count;
    if (address == BASE + NPU_REG_IDLE_HIGH) return (uint32_t)(count >> 32);
    return address == BASE + NPU_REG_VERSION ? version : status;
}

void bus_write(uintptr_t address, uint32_t value) {
    if (address == BASE + NPU_REG_CONTROL) note(value == NPU_CONTROL_START ? "S" : "A");
}

void barrier(void) { note("|"); }

static bool accepts(int major, int minor) {
    version = NPU_PUT(NPU_VERSION_MAJOR, NPU_MAP_MAJOR + major) | NPU_PUT(NPU_VERSION_MINOR, NPU_MAP_MINOR + minor);
    return npu_compatible(BASE);
}

int main(void) {
    static struct npu_job job;
    status = NPU_STATUS_DONE | NPU_PUT(NPU_STATUS_ERROR, NPU_ERROR_WRITE_DECERR);
    CHECK(npu_start(BASE, &job) && npu_wait(BASE) == NPU_ERROR_WRITE_DECERR);
    CHECK(strcmp(trace, "r|SrA|") == 0);

    CHECK(accepts(0, 0) && accepts(0, 1) && !accepts(1, 0) && !accepts(-1, 0));

    for (unsigned early = 0; early < 6; early++) {
        uint64_t before = count = (UINT64_C(0xABCD) << 32) - early;
        uint64_t read = npu_read_counter(BASE, NPU_COUNTER_IDLE);
        CHECK(before < read && read <= count);
    }
    return 0;
}
