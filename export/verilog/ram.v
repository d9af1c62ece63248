// One write port and one read port. A read takes one cycle, and its data stays until the next read.
// The design uses neither the initial contents nor a read of the address being written, so an SRAM can replace this.
module macgrid_ram #(
    parameter WIDTH = 8,
    parameter ADDRESS_BITS = 4
) (
    input wire clk,
    input wire write,
    input wire [ADDRESS_BITS-1:0] write_address,
    input wire [WIDTH-1:0] write_data,
    input wire read,
    input wire [ADDRESS_BITS-1:0] read_address,
    output reg [WIDTH-1:0] read_data
);
  (* no_rw_check *) reg [WIDTH-1:0] words[0:(1<<ADDRESS_BITS)-1];

  always @(posedge clk) begin
    if (write) words[write_address] <= write_data;
    if (read) read_data <= words[read_address];
  end
endmodule
