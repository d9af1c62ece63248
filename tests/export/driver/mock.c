/* What the real registers cannot show in a short run: a carry in mid-read, other versions, a stuck bus, and
 * the places of barriers and cache maintenance. */
#include <stdint.h>
#include <string.h>

static void note(const char *event);
static uint32_t status_reads;

#define NPU_CLEAN_CACHE() note("c")
#define NPU_INVALIDATE_CACHE() note("i")
#ifdef WITH_CLOCK
#define TICKS_PER_POLL 0x1000000u
#define NPU_CLOCK() ((status_reads - 3) * TICKS_PER_POLL)
#else
#define TICKS_PER_POLL 1u
#endif
#include "hooks.h"

static uint64_t count;
static uint32_t version, status, last_moving_poll;
static char trace[64];

static void note(const char *event) {
    if (strlen(trace) < sizeof trace - 1) strcat(trace, event);
}

uint32_t bus_read(uintptr_t address) {
    note("r");
    count++;
    if (address == BASE + NPU_REG_IDLE_LOW) return (uint32_t)count;
    if (address == BASE + NPU_REG_IDLE_HIGH) return (uint32_t)(count >> 32);
    if (address == BASE + NPU_REG_BYTES_READ_LOW) return status_reads < last_moving_poll ? status_reads : last_moving_poll;
    if (address == BASE + NPU_REG_VERSION) return version;
    if (address != BASE + NPU_REG_STATUS) return 0;
    CHECK(++status_reads < 10 * NPU_PATIENCE);
    return status;
}

void bus_write(uintptr_t address, uint32_t value) {
    if (address == BASE + NPU_REG_CONTROL) note(value == NPU_CONTROL_START ? "S" : "A");
}

void barrier(void) { note("|"); }

static bool accepts(int major, int minor) {
    version = NPU_PUT(NPU_VERSION_MAJOR, NPU_MAP_MAJOR + major) | NPU_PUT(NPU_VERSION_MINOR, NPU_MAP_MINOR + minor);
    return npu_compatible(BASE);
}

static uint32_t polls_until_timeout(uint32_t limit) {
    status_reads = 0;
    CHECK(npu_wait_for(BASE, limit) == NPU_TIMEOUT);
    return status_reads;
}

static void wait_behind_a_stuck_bus(void) {
    status = NPU_STATUS_BUSY;
    CHECK(polls_until_timeout(0) == 1);
    CHECK(polls_until_timeout(100 * TICKS_PER_POLL) == 101);
#ifdef WITH_CLOCK
    CHECK(polls_until_timeout(UINT32_MAX) == 257);
#endif

    status_reads = 0;
    CHECK(npu_wait(BASE) == NPU_TIMEOUT && status_reads == NPU_PATIENCE);
    status_reads = 0;
    last_moving_poll = 2 * NPU_PATIENCE + 1;
    CHECK(npu_wait(BASE) == NPU_TIMEOUT && status_reads == 4 * NPU_PATIENCE);

    status = NPU_STATUS_DONE;
    CHECK(npu_wait_for(BASE, 0) == NPU_ERROR_NONE);
}

int main(void) {
    static struct npu_job job;
    status = NPU_STATUS_DONE | NPU_PUT(NPU_STATUS_ERROR, NPU_ERROR_WRITE_DECERR);
    CHECK(npu_start(BASE, &job) && npu_wait(BASE) == NPU_ERROR_WRITE_DECERR);
    CHECK(strcmp(trace, "rc|SrA|i") == 0);

    wait_behind_a_stuck_bus();

    CHECK(accepts(0, 0) && accepts(0, 1) && !accepts(1, 0) && !accepts(-1, 0));

    for (unsigned early = 0; early < 6; early++) {
        uint64_t before = count = (UINT64_C(0xABCD) << 32) - early;
        uint64_t read = npu_read_counter(BASE, NPU_COUNTER_IDLE);
        CHECK(before < read && read <= count);
    }
    return 0;
}
