// The textbook systolic array in INT8, with no handshake. Row i of A enters from the left i cycles late, and column j
// of B from the top j cycles late, with zeros around them. `clear` empties the sums, and `enable` stops everything.
module skewed #(
    parameter N = 4
) (
    input clk,
    input rst,
    input enable,
    input clear,

    input  [   8*N-1:0] left,
    input  [   8*N-1:0] top,
    output [32*N*N-1:0] sums
);
  wire [7:0] across[0:N-1][0:N];
  wire [7:0] down  [0:N][0:N-1];

  genvar i, j;
  generate
    for (i = 0; i < N; i = i + 1) begin : row
      assign across[i][0] = left[8*i+:8];
      assign down[0][i]   = top[8*i+:8];
      for (j = 0; j < N; j = j + 1) begin : column
        skewed_pe pe (
            .clk(clk),
            .rst(rst),
            .enable(enable),
            .clear(clear),
            .a_in(across[i][j]),
            .b_in(down[i][j]),
            .a_out(across[i][j+1]),
            .b_out(down[i+1][j]),
            .sum(sums[32*(N*i+j)+:32])
        );
      end
    end
  endgenerate
endmodule

module skewed_pe (
    input clk,
    input rst,
    input enable,
    input clear,

    input signed [7:0] a_in,
    input signed [7:0] b_in,

    output reg        [ 7:0] a_out,
    output reg        [ 7:0] b_out,
    output reg signed [31:0] sum
);
  always @(posedge clk)
    if (rst) begin
      a_out <= 0;
      b_out <= 0;
      sum   <= 0;
    end else if (enable) begin
      a_out <= a_in;
      b_out <= b_in;
      sum   <= clear ? 32'sd0 : sum + a_in * b_in;
    end
endmodule
