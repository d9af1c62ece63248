// One write port and one read port. A write changes those of a word's STROBES equal parts whose strobe is set.
// A read takes one cycle, and its data stays until the next read.
// The design uses neither the initial contents nor a read of the address being written, so an SRAM can replace this.
module macgrid_strobed_ram #(
    parameter WIDTH = 32,
    parameter STROBES = 4,
    parameter ADDRESS_BITS = 4
) (
    input wire clk,
    input wire write,
    input wire [STROBES-1:0] write_strobes,
    input wire [ADDRESS_BITS-1:0] write_address,
    input wire [WIDTH-1:0] write_data,
    input wire read,
    input wire [ADDRESS_BITS-1:0] read_address,
    output reg [WIDTH-1:0] read_data
);
  localparam PART = WIDTH / STROBES;

  (* no_rw_check *) reg [WIDTH-1:0] words[0:(1<<ADDRESS_BITS)-1];

  genvar part;
  generate
    for (part = 0; part < STROBES; part = part + 1) begin : parts
      always @(posedge clk) begin
        if (write && write_strobes[part]) words[write_address][part*PART+:PART] <= write_data[part*PART+:PART];
      end
    end
  endgenerate

  always @(posedge clk) begin
    if (read) read_data <= words[read_address];
  end
endmodule
