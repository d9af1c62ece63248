// Runs a user's module in Verilator, one cycle for each line of the standard input. See Compiler in compiler.py.
#include <cstdint>
#include <cstring>
#include <fstream>
#include <iostream>
#include <string>

#include "Vmacgrid.h"
#include "ports.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

static const uint64_t TENTH = 100000;  // Of the period, in ps.

static std::string plusarg(VerilatedContext& context, const std::string& name) {
    const std::string match = context.commandArgsPlusMatch((name + "=").c_str());
    return match.empty() ? match : match.substr(name.size() + 2);
}

// A port of any width is little-endian bytes. A line has its lowest bit last, so both move `digit` backwards.
static void set_port(void* port, size_t size, int bits, const char*& digit) {
    std::memset(port, 0, size);
    for (int bit = 0; bit < bits; bit++) static_cast<uint8_t*>(port)[bit / 8] |= (*--digit == '1') << bit % 8;
}

static void get_port(const void* port, int bits, char*& digit) {
    for (int bit = 0; bit < bits; bit++) *--digit = '0' + (static_cast<const uint8_t*>(port)[bit / 8] >> bit % 8 & 1);
}

int main(int argc, char** argv) {
    VerilatedContext context;
    context.commandArgs(argc, argv);
    context.traceEverOn(true);
    Vmacgrid unit{&context};
    std::ofstream answers{plusarg(context, "macgrid_outputs")};
#if VM_TRACE
    VerilatedVcdC waves;
    unit.trace(&waves, 99);
    const std::string waves_path = plusarg(context, "macgrid_waves");
    if (!waves_path.empty()) waves.open(waves_path.c_str());
#endif

    CData no_clock;
    const auto hold = [&](bool clock, int tenths) {
        CLOCK = clock;
        unit.eval();
#if VM_TRACE
        if (waves.isOpen()) waves.dump(context.time());
#endif
        context.timeInc(tenths * TENTH);
    };

#define COUNT(port, bits) +bits
    std::string line, answer(0 OUTPUTS(COUNT), '0');
    context.timeInc(10 * TENTH);
    for (bool started = false; std::getline(std::cin, line); started = true) {
        const char* given = line.data() + line.size();
#define SET(port, bits) set_port(&unit.port, sizeof unit.port, bits, given);
        INPUTS(SET)
        hold(started, 4);
        hold(false, 5);
        if (context.gotFinish()) break;
        char* digit = &answer[0] + answer.size();
#define GET(port, bits) get_port(&unit.port, bits, digit);
        OUTPUTS(GET)
        answers << answer << std::endl;
        hold(true, 1);
    }
    unit.final();
}
