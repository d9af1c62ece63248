"""Plain, distinct names."""

import re

_VERILOG = """
always and assign automatic begin buf bufif0 bufif1 case casex casez cell cmos config deassign default defparam design
disable edge else end endcase endconfig endfunction endgenerate endmodule endprimitive endspecify endtable endtask event
for force forever fork function generate genvar highz0 highz1 if ifnone incdir include initial inout input instance
integer join large liblist library localparam macromodule medium module nand negedge nmos nor noshowcancelled not notif0
notif1 or output parameter pmos posedge primitive pull0 pull1 pulldown pullup pulsestyle_ondetect pulsestyle_onevent
rcmos real realtime reg release repeat rnmos rpmos rtran rtranif0 rtranif1 scalared showcancelled signed small specify
specparam strong0 strong1 supply0 supply1 table task time tran tranif0 tranif1 tri tri0 tri1 triand trior trireg
unsigned use uwire vectored wait wand weak0 weak1 while wire wor xnor xor
"""
# With a few that simulators add.
_SYSTEM_VERILOG = """
accept_on alias always_comb always_ff always_latch assert assume before bind bins binsof bit bool break byte chandle
checker class clocking const constraint context continue cover covergroup coverpoint cross dist do endchecker endclass
endclocking endgroup endinterface endpackage endprogram endproperty endsequence enum eventually expect export extends
extern final first_match foreach forkjoin global iff ignore_bins illegal_bins implements implies import inside int
interconnect interface intersect join_any join_none let local logic longint mailbox matches modport nettype new nexttime
null package packed priority process program property protected pure rand randc randcase randsequence ref reject_on
restrict return s_always s_eventually s_nexttime s_until s_until_with semaphore sequence shortint shortreal soft solve
static string strong struct super sync_accept_on sync_reject_on tagged this throughout timeprecision timeunit type
typedef union unique unique0 until until_with untyped var virtual void wait_order weak wildcard with within wone wreal
"""
VERILOG_KEYWORDS = frozenset(_VERILOG.split())
KEYWORDS = VERILOG_KEYWORDS | frozenset(_SYSTEM_VERILOG.split())

THIS_MODULE = "__this_module__"
"""Stands for a module's name in its own text. No name from `Names` has two underscores in a row."""


def is_plain(name: str) -> bool:
    """Whether Verilog takes the name without escaping."""
    return bool(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)) and name not in KEYWORDS


class Names:
    """Those of one scope."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys(KEYWORDS, 1)

    def new(self, wish: str, otherwise: str | None = None) -> str:
        """The wish if it is free, or else the other name, with a number if that is taken too."""
        name = stem = re.sub(r"[^A-Za-z0-9]+", "_", re.sub(r"^(?![A-Za-z])", "net", wish))
        if name in self._counts and otherwise:
            return self.new(otherwise)
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem.removesuffix('_')}_{self._counts[stem]}"
        self._counts[name] = 1
        return name
