/* A command is MACGRID_COMMAND_BYTES bytes, little-endian. Each field is named for its first bit and its width. */
$commands

/* Sets one field, as in macgrid_set(command, MACGRID_LOAD_SIZE, 64). */
static inline void macgrid_set(uint8_t *command, unsigned start, unsigned width, uint64_t value) {
    unsigned bit;
    for (bit = start; bit < start + width; bit++, value >>= 1) {
        command[bit / 8] = (uint8_t)((command[bit / 8] & ~(1u << bit % 8)) | (value & 1) << bit % 8);
    }
}

/* Reads one field. */
static inline uint64_t macgrid_get(const uint8_t *command, unsigned start, unsigned width) {
    uint64_t value = 0;
    unsigned bit;
    for (bit = start + width; bit-- > start;) value = value << 1 | (uint64_t)(command[bit / 8] >> bit % 8 & 1);
    return value;
}

/* Makes a command of this kind that always runs, waits for nothing, and has 0 in every other field. */
static inline void macgrid_begin(uint8_t *command, enum macgrid_kind kind) {
    unsigned byte;
    for (byte = 0; byte < MACGRID_COMMAND_BYTES; byte++) command[byte] = 0;
    macgrid_set(command, MACGRID_COMMAND_VERSION, MACGRID_COMMANDS_VERSION);
    macgrid_set(command, MACGRID_COMMAND_KIND, (uint64_t)kind);
    macgrid_set(command, MACGRID_COMMAND_GUARD_MOST, UINT32_MAX);
}

/* `address` is that of the first command, and a multiple of MACGRID_COMMAND_BYTES. Each of the MACGRID_CORES has
 * `commands` of them, after those of the core before. */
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
    MACGRID_CLEAN_CACHE();
    MACGRID_BARRIER(); /* The commands and the inputs must be in memory before the chip reads them. */
    MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_START);
    return true;
}

/* The number of the command at fault, counted through all cores' code. */
static inline uint32_t macgrid_stopped_at(uintptr_t base) { return MACGRID_READ(base, MACGRID_REG_STOPPED_AT); }

/* The program ends once its open transfers have been answered. Wait for it as for any other. */
static inline void macgrid_abort(uintptr_t base) { MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_ABORT); }

/* After a program has stopped on any chip of a ring, and all have ended: call this with true on every chip, wait for
 * the wire's latency, and call it with false on every chip. Until then, a message stops with MACGRID_STOP_LINK_DOWN. */
static inline void macgrid_reset_links(uintptr_t base, bool held) {
    MACGRID_WRITE(base, MACGRID_REG_LINK_CONTROL, MACGRID_PUT(MACGRID_LINK_CONTROL_RESET, held));
}
