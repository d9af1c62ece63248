/* All that a program needs to be the whole ROM of litex_sim, with no BIOS and no C library: a start, a console, and
 * the hooks of macgrid's driver. Include it first. */
#include <generated/csr.h>
#include <generated/mem.h>
#include <stddef.h>
#include <system.h>

/* VexRiscv's data cache writes through, so nothing needs cleaning. */
#define MACGRID_INVALIDATE_CACHE() flush_cpu_dcache()
#define MACGRID_CLOCK() cycles()
#define MACGRID_ADDRESS(pointer) ((uintptr_t)(pointer) - MACGRID_WINDOW)

static inline uint32_t cycles(void) {
    timer0_uptime_latch_write(1);
    return (uint32_t)timer0_uptime_cycles_read();
}

static inline void put(char character) {
    while (uart_txfull_read()) continue;
    uart_rxtx_write(character);
}

static inline void print(const char *text) {
    while (*text) put(*text++);
}

static inline void print_number(int32_t number) {
    if (number < 0) put('-');
    if (number < 0) number = -number;
    if (number >= 10) print_number(number / 10);
    put('0' + number % 10);
}

/* Returns 0 for success. */
int main(void);

void run_main(void) {
    int result = main();
    print(result ? "FAIL: " : "PASS");
    if (result) print_number(result);
    put('\n');
    while (!uart_txempty_read()) continue;
    sim_finish_finish_write(1);
    for (;;) continue;
}

__asm__(".pushsection .text.start, \"ax\"\n"
        ".global _start\n"
        "_start: la sp, _stack_top\n"
        "        j run_main\n"
        ".popsection");
