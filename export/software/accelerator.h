/* Leave at 0 what the job does not use. */
struct macgrid_job {
$members
};

/* Queues a copy of the job. Returns false, having written nothing, if the queue is full. */
static inline bool macgrid_start(uintptr_t base, const struct macgrid_job *job) {
    if (MACGRID_READ(base, MACGRID_REG_STATUS) & MACGRID_STATUS_FULL) return false;
$writes
    MACGRID_CLEAN_CACHE();
    MACGRID_BARRIER(); /* The operands must be in memory before the job reads them. */
    MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_START);
    return true;
}

static inline void macgrid_clear_counters(uintptr_t base) {
    MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_CLEAR);
}
