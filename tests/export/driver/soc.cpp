// The Verilated accelerator, with `firmware` on its registers and the file memory.bin on its 32-bit master.
#include <deque>
#include <fstream>
#include <string>
#include <vector>

#include "Vnpu_accelerator.h"
#include "hooks.h"

namespace {

struct Burst {
    uint32_t word, beats;
};

Vnpu_accelerator *npu;
std::vector<uint32_t> memory(1024);
std::deque<Burst> reads, writes;
int responses, cycles, reads_held;

void advance(std::deque<Burst> &bursts) {
    bursts.front().word++;
    if (--bursts.front().beats == 0) bursts.pop_front();
}

// One cycle. Returns what `watched` was just before the edge.
bool tick(const CData &watched) {
    CHECK(++cycles < 100000);
    npu->m_axi_arready = npu->m_axi_awready = 1;
    npu->m_axi_wready = !writes.empty();
    npu->m_axi_bvalid = responses > 0;
    if ((npu->m_axi_rvalid = !reads.empty() && !reads_held)) {
        npu->m_axi_rdata = memory.at(reads.front().word);
        npu->m_axi_rlast = reads.front().beats == 1;
    }
    npu->clk = 0;
    npu->eval();
    const bool seen = watched;

    if (npu->m_axi_rvalid && npu->m_axi_rready) advance(reads);
    if (npu->m_axi_bvalid && npu->m_axi_bready) responses--;
    if (npu->m_axi_wvalid && npu->m_axi_wready) {
        uint32_t mask = 0, &word = memory.at(writes.front().word);
        for (int byte = 0; byte < 4; byte++) mask |= (npu->m_axi_wstrb >> byte & 1) * 0xFFu << 8 * byte;
        word = (word & ~mask) | (npu->m_axi_wdata & mask);
        responses += npu->m_axi_wlast;
        advance(writes);
    }
    if (npu->m_axi_arvalid) reads.push_back({npu->m_axi_araddr / 4, npu->m_axi_arlen + 1u});
    if (npu->m_axi_awvalid) writes.push_back({npu->m_axi_awaddr / 4, npu->m_axi_awlen + 1u});
    npu->clk = 1;
    npu->eval();
    return seen;
}

void handshake(CData &ours, const CData &theirs) {
    for (ours = 1; !tick(theirs);) continue;
    ours = 0;
}

}  // namespace

uint32_t bus_read(uintptr_t address) {
    npu->s_axil_araddr = address - BASE;
    handshake(npu->s_axil_arvalid, npu->s_axil_arready);
    while (!tick(npu->s_axil_rvalid)) continue;
    const uint32_t word = npu->s_axil_rdata;
    handshake(npu->s_axil_rready, npu->s_axil_rvalid);
    return word;
}

void bus_write(uintptr_t address, uint32_t value) {
    npu->s_axil_awaddr = address - BASE;
    npu->s_axil_wdata = value;
    npu->s_axil_wstrb = 0xF;
    npu->s_axil_wvalid = 1;  // The accelerator takes the address and the data together.
    handshake(npu->s_axil_awvalid, npu->s_axil_awready);
    npu->s_axil_wvalid = 0;
    handshake(npu->s_axil_bready, npu->s_axil_bvalid);
    CHECK(npu->s_axil_bresp == 0);
}

void barrier() {}

void hold_reads(int held) { reads_held = held; }

int interrupted() { return tick(npu->irq); }

int main(int argc, char **argv) {
    CHECK(argc == 2);
    const int seed = std::stoi(argv[1]);
    std::fstream file("memory.bin", std::ios::in | std::ios::out | std::ios::binary);
    char *bytes = reinterpret_cast<char *>(memory.data());
    CHECK(file.read(bytes, 4 * memory.size()));
    Verilated::randReset(2);  // All that has no initial value starts at random.
    Verilated::randSeed(seed);
    npu = new Vnpu_accelerator;
    npu->s_axil_awvalid = npu->s_axil_wvalid = npu->s_axil_bready = 0;
    npu->s_axil_arvalid = npu->s_axil_rready = 0;
    npu->m_axi_bresp = npu->m_axi_rresp = 0;
    npu->rst = 1;
    npu->clk = 0;
    npu->eval();
    npu->clk = 1;
    npu->eval();
    npu->rst = 0;
    firmware();
    CHECK(file.seekp(0).write(bytes, 4 * memory.size()));
}
