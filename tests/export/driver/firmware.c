/* Uses the accelerator as a processor would. test_export_driver.py has put the operands at these addresses. */
#define NPU_PATIENCE 20 /* Far fewer polls than a job takes. */
#include "hooks.h"

void firmware(void) {
    struct npu_job job = {
        .m = 9, .n = 7, .k = 20,
        .flags = NPU_PUT(NPU_FLAGS_MODE, NPU_MODE_INT8) | NPU_FLAGS_TRANSPOSE_B | NPU_FLAGS_CLAMP |
                 NPU_PUT(NPU_FLAGS_ADDEND, NPU_ADDEND_BIAS),
        .a_address = 0x101, .a_stride = 23,
        .b_address = 0x403, .b_stride = 21,
        .c_address = 0x604,
        .d_address = 0x804, .d_stride = 36,
        .clamp_low = (uint32_t)-20000, .clamp_high = 30000,
    };
    struct npu_job bad = job;
    bad.n = 0;

    CHECK(npu_compatible(BASE));
    CHECK(NPU_GET(NPU_FEATURES_QUEUE, NPU_READ(BASE, NPU_REG_FEATURES)) == NPU_QUEUE);
    CHECK(NPU_GET(NPU_ARRAY_COLS, NPU_READ(BASE, NPU_REG_ARRAY)) == NPU_COLS);
    CHECK(npu_wait(BASE) == NPU_NO_JOB);

    hold_reads(true);
    CHECK(npu_start(BASE, &job) && npu_poll(BASE) == NPU_RUNNING);
    CHECK(npu_wait(BASE) == NPU_TIMEOUT && npu_wait_for(BASE, 10) == NPU_TIMEOUT);
    hold_reads(false);
    CHECK(npu_start(BASE, &bad));
    CHECK(!npu_start(BASE, &job));
    CHECK(npu_wait(BASE) == NPU_ERROR_NONE && !interrupted());

    npu_enable_interrupt(BASE, true);
    while (!interrupted()) continue;
    CHECK(npu_poll(BASE) == NPU_ERROR_SIZE);
    CHECK(npu_poll(BASE) == NPU_NO_JOB && !interrupted());

    CHECK(npu_read_counter(BASE, NPU_COUNTER_BYTES_WRITTEN) >= 9 * 7 * 4);
    npu_clear_counters(BASE);
    CHECK(npu_read_counter(BASE, NPU_COUNTER_BYTES_WRITTEN) == 0 && npu_read_counter(BASE, NPU_COUNTER_IDLE) > 0);
}
