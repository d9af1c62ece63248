// Serves a bench's array ports around the Verilated model. "ports.h" lists them as READS(X) and WRITES(X).
#include <cerrno>
#include <cstdint>
#include <cstring>

#include "Vmacgrid_bench.h"
#include "ports.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

struct Array {
    uint64_t* words;
    uint64_t length;
};

#if VM_TRACE
// Keeps the first failure for the caller, where Verilator would abort the process.
struct WaveFile : VerilatedVcdFile {
    int& error;
    explicit WaveFile(int& error) : error(error) {}
    ssize_t write(const char* bytes, ssize_t length) override {
        if (error) return length;
        ssize_t written = VerilatedVcdFile::write(bytes, length);
        if (written >= 0 || errno == EINTR || errno == EAGAIN) return written;
        error = errno;
        return length;
    }
};
#endif

struct Run {
    VerilatedContext context;
    Vmacgrid_bench top{&context};
    uint64_t time = 0;
    int write_error = 0;
#if VM_TRACE
    WaveFile file{write_error};
    VerilatedVcdC waves{&file};
#endif

    void settle(int clock) {
        top.clk = clock;
        top.eval();
    }
    void record() {
#if VM_TRACE
        if (waves.isOpen()) waves.dump(time += 5);
#endif
    }
};

#define PIECES(port) ((sizeof(port) + 7) / 8)

extern "C" Run* start(const char* waves) {
    Run* run = new Run;
#if VM_TRACE
    if (waves) {
        run->context.traceEverOn(true);
        run->top.trace(&run->waves, 99);
        run->waves.open(waves);
    }
#endif
    run->top.rst = 1;
    return run;
}

extern "C" int advance(Run* run, const Array* arrays, int64_t cycles) {
    auto& top = run->top;
    Verilated::threadContextp(&run->context);
    while (cycles--) {
        run->settle(0);
        run->record();
        const Array* array = arrays;
#define FETCH(name)                                                                                           \
    uint64_t name##_word[PIECES(top.name##_data)] = {};                                                       \
    if (top.name##_address < array->length)                                                                   \
        memcpy(name##_word, array->words + top.name##_address * PIECES(top.name##_data), sizeof name##_word); \
    array++;
        READS(FETCH)
#define STORE(name)                                                                                                  \
    if (top.name##_enable && top.name##_address < array->length)                                                     \
        memcpy(array->words + top.name##_address * PIECES(top.name##_data), &top.name##_data, sizeof top.name##_data); \
    array++;
        WRITES(STORE)
        bool done = top.done;
        run->settle(1);
        run->record();
        top.rst = 0;
#define DRIVE(name) memcpy(static_cast<void*>(&top.name##_data), name##_word, sizeof top.name##_data);
        READS(DRIVE)
        if (done) return 1;
    }
    return 0;
}

// Returns the errno of a failure to write the waves, or 0.
extern "C" int finish(Run* run) {
    Verilated::threadContextp(&run->context);
    run->top.final();
#if VM_TRACE
    if (run->waves.isOpen()) run->waves.close();
#endif
    int write_error = run->write_error;
    delete run;
    return write_error;
}
