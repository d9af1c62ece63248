// A weight-stationary INT8 array. The rows of B shift in from the top, the last one first. Rows of A then stream
// through, each with a row of C, until `a_last`. Back-pressure stops the whole pipeline.
module weight_stationary #(
    parameter ROWS = 4,
    parameter COLS = 3
) (
    input clk,
    input rst_n,

    input               w_valid,
    output              w_ready,
    input  [8*COLS-1:0] w_row,

    input                a_valid,
    output               a_ready,
    input                a_last,
    input  [ 8*ROWS-1:0] a_row,
    input  [32*COLS-1:0] c_row,

    output               d_valid,
    input                d_ready,
    output [32*COLS-1:0] d_row
);
  reg [$clog2(ROWS):0] loaded;
  reg [ROWS:0] in_flight;  // A bit for each stage. The last is the output's register.

  wire advances = !d_valid || d_ready;
  wire loads = w_valid && w_ready;
  wire takes = a_valid && a_ready;

  assign w_ready = loaded != ROWS && in_flight[ROWS-1:0] == 0;
  assign a_ready = loaded == ROWS && advances;
  assign d_valid = in_flight[ROWS];

  always @(posedge clk or negedge rst_n)
    if (!rst_n) begin
      loaded <= 0;
      in_flight <= 0;
    end else begin
      if (loads) loaded <= loaded + 1;
      else if (takes && a_last) loaded <= 0;
      if (advances) in_flight <= {in_flight[ROWS-1:0], takes};
    end

  reg [32*COLS-1:0] held_c;
  always @(posedge clk) if (advances) held_c <= c_row;

  wire [ 7:0] weights[0:ROWS][0:COLS-1];
  wire [31:0] sums   [0:ROWS][0:COLS-1];

  genvar k, j;
  generate
    for (j = 0; j < COLS; j = j + 1) begin : ends
      assign weights[0][j] = w_row[8*j+:8];
      assign sums[0][j] = held_c[32*j+:32];
      assign d_row[32*j+:32] = sums[ROWS][j];
    end
    for (k = 0; k < ROWS; k = k + 1) begin : row
      // The operand waits for its partial sum to come down.
      reg [8*k+7:0] delayed;
      wire [8*k+15:0] shifted = {delayed, a_row[8*k+:8]};
      wire signed [7:0] a = delayed[8*k+:8];
      always @(posedge clk) if (advances) delayed <= shifted[8*k+7:0];

      for (j = 0; j < COLS; j = j + 1) begin : pe
        reg signed [7:0] weight;
        reg signed [31:0] sum;
        assign weights[k+1][j] = weight;
        assign sums[k+1][j] = sum;
        always @(posedge clk) begin
          if (loads) weight <= weights[k][j];
          if (advances) sum <= $signed(sums[k][j]) + a * weight;
        end
      end
    end
  endgenerate
endmodule
