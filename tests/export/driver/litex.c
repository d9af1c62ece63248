/* The accelerator in litex_sim. D is in the cache before it is written, and the interrupt must reach the processor. */
#include "firmware.h"

#include "macgrid.h"

enum { M = 3, N = 3, K = 203 };

static int8_t a[M][K], b[N][K];
static volatile int32_t d[M][N];

static bool interrupt_is_pending(void) {
    uint32_t pending;
    __asm__ volatile(".option push; .option arch, +zicsr; csrw 0xBC0, %1; csrr %0, 0xFC0; .option pop"
                     : "=r"(pending)
                     : "r"(1 << MACGRID_INTERRUPT));
    return pending;
}

int main(void) {
    static const struct macgrid_job job = {
        .m = M, .n = N, .k = K,
        .flags = MACGRID_FLAGS_TRANSPOSE_B,
        .a_address = MACGRID_ADDRESS(a), .a_stride = K,
        .b_address = MACGRID_ADDRESS(b), .b_stride = K,
        .d_address = MACGRID_ADDRESS(d), .d_stride = sizeof d[0],
    };
    uint32_t noise = 1;
    for (int row = 0; row < M; row++) {
        for (int at = 0; at < K; at++) {
            noise = noise * 1664525 + 1013904223;
            a[row][at] = (int8_t)(noise >> 24);
            b[row][at] = (int8_t)(noise >> 16);
        }
    }
    for (int row = 0; row < M; row++) (void)d[row][0];

    macgrid_enable_interrupt(MACGRID_BASE, true);
    if (!macgrid_compatible(MACGRID_BASE) || interrupt_is_pending() || !macgrid_start(MACGRID_BASE, &job)) return 1;
    if (macgrid_wait_for(MACGRID_BASE, 100) != MACGRID_TIMEOUT) return 2;
    for (uint32_t start = cycles(); !interrupt_is_pending();) {
        if (cycles() - start > 200000) return 3;
    }
    if (macgrid_wait(MACGRID_BASE) != MACGRID_ERROR_NONE || interrupt_is_pending()) return 4;

    for (int row = 0; row < M; row++) {
        for (int column = 0; column < N; column++) {
            int32_t sum = 0;
            for (int at = 0; at < K; at++) sum += a[row][at] * b[column][at];
            if (d[row][column] != sum) return 5;
        }
    }
    return 0;
}
