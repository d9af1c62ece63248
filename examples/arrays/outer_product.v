// An output-stationary INT8 array. Each beat brings a column of A and a row of B, and `in_last` ends K.
// The sums then move to a second bank, and leave a row a beat while the next product accumulates.
module outer_product #(
    parameter ROWS = 4,
    parameter COLS = 4
) (
    input clk,
    input rst,

    input               in_valid,
    output              in_ready,
    input               in_last,
    input  [8*ROWS-1:0] a_column,
    input  [8*COLS-1:0] b_row,

    output               out_valid,
    input                out_ready,
    output               out_last,
    output [32*COLS-1:0] d_row
);
  reg held_valid, held_last, starts;
  reg [8*ROWS-1:0] held_a;
  reg [8*COLS-1:0] held_b;
  reg [$clog2(ROWS):0] rows_left;

  wire gives = out_valid && out_ready;
  wire bank_is_free = !out_valid || (gives && out_last);
  wire steps = held_valid && (!held_last || bank_is_free);
  wire ends = steps && held_last;

  assign in_ready  = !held_valid || steps;
  assign out_valid = rows_left != 0;
  assign out_last  = rows_left == 1;

  always @(posedge clk) begin
    if (in_ready) begin
      held_valid <= in_valid;
      held_last <= in_last;
      held_a <= a_column;
      held_b <= b_row;
    end
    if (steps) starts <= held_last;
    if (ends) rows_left <= ROWS;
    else if (gives) rows_left <= rows_left - 1;
    if (rst) begin
      held_valid <= 0;
      starts <= 1;
      rows_left <= 0;
    end
  end

  wire [31:0] bank[0:ROWS][0:COLS-1];

  genvar i, j;
  generate
    for (j = 0; j < COLS; j = j + 1) begin : column
      assign bank[ROWS][j] = 0;
      assign d_row[32*j+:32] = bank[0][j];
      for (i = 0; i < ROWS; i = i + 1) begin : pe
        reg signed [31:0] sum, result;
        wire signed [15:0] product = $signed(held_a[8*i+:8]) * $signed(held_b[8*j+:8]);
        wire signed [31:0] total = (starts ? 32'sd0 : sum) + product;
        assign bank[i][j] = result;
        always @(posedge clk) begin
          if (steps) sum <= total;
          if (ends) result <= total;
          else if (gives) result <= bank[i+1][j];
        end
      end
    end
  endgenerate
endmodule
