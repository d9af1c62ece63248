/* A command is MACGRID_COMMAND_BYTES bytes, little-endian. Each field is named for its first bit and its width. */
$commands

/* Sets one field, as in macgrid_set(command, MACGRID_LOAD_SIZE, 64). */
static inline void macgrid_set(uint8_t *command, unsigned start, unsigned width, uint64_t value) {
    unsigned bit;
    for (bit = start; bit < start + width; bit++, value >>= 1) {
        command[bit / 8] = (uint8_t)((command[bit / 8] & ~(1u << bit % 8)) | (value & 1) << bit % 8);
    }
}

/* Makes a command of this kind that always runs, waits for nothing, and has 0 in every other field. */
static inline void macgrid_begin(uint8_t *command, enum macgrid_kind kind) {
    unsigned byte;
    for (byte = 0; byte < MACGRID_COMMAND_BYTES; byte++) command[byte] = 0;
    macgrid_set(command, MACGRID_COMMAND_VERSION, MACGRID_COMMANDS_VERSION);
    macgrid_set(command, MACGRID_COMMAND_KIND, (uint64_t)kind);
    macgrid_set(command, MACGRID_COMMAND_GUARD_MOST, UINT32_MAX);
}

/* `address` is that of the first command, and a multiple of MACGRID_COMMAND_BYTES. */
struct macgrid_program {
    uint64_t address;
    uint32_t commands;
    uint32_t scalars[MACGRID_SCALARS];
};

/* Returns false, having written nothing, if a program is running. */
static inline bool macgrid_start(uintptr_t base, const struct macgrid_program *program) {
    uint32_t scalar;
    if (MACGRID_READ(base, MACGRID_REG_STATUS) & MACGRID_STATUS_BUSY) return false;
    MACGRID_WRITE(base, MACGRID_REG_PROGRAM_LOW, (uint32_t)program->address);
    MACGRID_WRITE(base, MACGRID_REG_PROGRAM_HIGH, (uint32_t)(program->address >> 32));
    MACGRID_WRITE(base, MACGRID_REG_COMMANDS, program->commands);
    for (scalar = 0; scalar < MACGRID_SCALARS; scalar++) {
        MACGRID_WRITE(base, MACGRID_REG_SCALAR0 + 4 * scalar, program->scalars[scalar]);
    }
    MACGRID_BARRIER(); /* The commands and the inputs must be in memory before the chip reads them. */
    MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_START);
    return true;
}

/* If the program has ended, acknowledges it and returns its macgrid_stop, which is 0 for success.
 * Otherwise returns MACGRID_RUNNING or MACGRID_NO_JOB. */
static inline int macgrid_poll(uintptr_t base) {
    uint32_t status = MACGRID_READ(base, MACGRID_REG_STATUS);
    if (!(status & MACGRID_STATUS_DONE)) return status & MACGRID_STATUS_BUSY ? MACGRID_RUNNING : MACGRID_NO_JOB;
    MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_ACKNOWLEDGE);
    MACGRID_BARRIER(); /* The outputs must not be read before the status was. */
    return (int)MACGRID_GET(MACGRID_STATUS_STOP, status);
}

/* The number of the command at fault. */
static inline uint32_t macgrid_stopped_at(uintptr_t base) { return MACGRID_READ(base, MACGRID_REG_STOPPED_AT); }

/* The program ends once its open transfers have been answered. Wait for it as for any other. */
static inline void macgrid_abort(uintptr_t base) { MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_ABORT); }
