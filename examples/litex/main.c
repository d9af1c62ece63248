/* Runs the exported model on its example input, and prints the outputs. The chip reads the weights from the ROM. */
#include "firmware.h"

#include "macgrid_example.h"
#include "macgrid_model.h"

/* In cycles. The SoC's shared bus is slower than the memory that the estimate assumes. */
#define TIME_LIMIT (100u * MACGRID_MODEL_CYCLES)
#define WRONG_OUTPUTS 100

static uint8_t arena[MACGRID_MODEL_ARENA_BYTES];

static void print_bytes(const uint8_t *bytes, size_t count) {
    for (size_t at = 0; at < count; at++) {
        put(' ');
        put("0123456789abcdef"[bytes[at] >> 4]);
        put("0123456789abcdef"[bytes[at] & 15]);
    }
}

int main(void) {
    struct macgrid_model model;
    int result = macgrid_model_init(&model, MACGRID_BASE, macgrid_model_image, arena, sizeof arena);
    if (result) return result;

    macgrid_example_fill(&model);
    result = macgrid_model_run(&model, TIME_LIMIT);
    if (result) return result;

    for (int number = 0; number < MACGRID_MODEL_OUTPUTS; number++) {
        print("output ");
        print_number(number);
        print(":");
        print_bytes(model.outputs[number].data, model.outputs[number].bytes);
        print("\n");
    }
    print("cycles: ");
    print_number((int32_t)macgrid_read_counter(MACGRID_BASE, MACGRID_COUNTER_CYCLES));
    print("\n");
    return macgrid_example_errors(&model) ? WRONG_OUTPUTS : 0;
}
