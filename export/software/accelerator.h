/* Leave at 0 what the job does not use. */
struct macgrid_job {
$members
};

/* Queues a copy of the job. Returns false, having written nothing, if the queue is full. */
static inline bool macgrid_start(uintptr_t base, const struct macgrid_job *job) {
    if (MACGRID_READ(base, MACGRID_REG_STATUS) & MACGRID_STATUS_FULL) return false;
$writes
    MACGRID_BARRIER(); /* The operands must be in memory before the job reads them. */
    MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_START);
    return true;
}

/* If the oldest job has finished, acknowledges it and returns its macgrid_error, which is 0 for success.
 * Otherwise returns MACGRID_RUNNING or MACGRID_NO_JOB. An interrupt handler calls this until it is negative. */
static inline int macgrid_poll(uintptr_t base) {
    uint32_t status = MACGRID_READ(base, MACGRID_REG_STATUS);
    if (!(status & MACGRID_STATUS_DONE)) return status & MACGRID_STATUS_BUSY ? MACGRID_RUNNING : MACGRID_NO_JOB;
    MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_ACKNOWLEDGE);
    MACGRID_BARRIER(); /* D must not be read before the status was. */
    return (int)MACGRID_GET(MACGRID_STATUS_ERROR, status);
}

static inline void macgrid_clear_counters(uintptr_t base) {
    MACGRID_WRITE(base, MACGRID_REG_CONTROL, MACGRID_CONTROL_CLEAR);
}
