// Checks a dot-product unit against macgrid's golden model, and ends with one line that gives the verdict.
// Line n of each .hex file belongs to cycle n. They are read from the current folder, or from +vectors=FOLDER.
`timescale 1ns / 1ps

module macgrid_tb;
  parameter LATENCY = {{ interface.latency }};
  localparam LINES = {{ lines }}, DOTS = {{ dots }};
  localparam A_BITS = {{ interface.width("a") }}, B_BITS = {{ interface.width("b") }}, D_BITS = {{ interface.width("d") }};
  localparam SHOWN = 10;

  reg clk, reset, valid_in;
  reg [A_BITS-1:0] a;
  reg [B_BITS-1:0] b;
  reg [D_BITS-1:0] c;
  wire [D_BITS-1:0] d;
{% if interface.reset_n %}
  wire reset_n = !reset;
{% endif %}
{% if interface.valid_out %}
  wire valid_out;
{% endif %}

{{ instance }}

  // Each word has a spare top bit that only loading clears, so a short file shows even in a two-state simulator.
  reg [A_BITS:0] a_words[0:LINES-1];
  reg [B_BITS:0] b_words[0:LINES-1];
  reg [D_BITS:0] c_words[0:LINES-1];
  reg [D_BITS:0] d_words[0:LINES-1];
  reg [1:0] valid_words[0:LINES-1];

  reg [8*256-1:0] folder, path;
  integer line, cycle, missing = 0, checked = 0, errors = 0;

  task load;
    begin
      for (line = 0; line < LINES; line = line + 1) begin
{% for name in names %}
        {{ name }}_words[line] = ~0;
{% endfor %}
      end
      if (!$value$plusargs("vectors=%s", folder)) folder = ".";
{% for name in names %}
      $sformat(path, "%0s/macgrid_{{ name }}.hex", folder);
      $readmemh(path, {{ name }}_words);
{% endfor %}
      for (line = 0; line < LINES; line = line + 1)
        if ({a_words[line][A_BITS], b_words[line][B_BITS], c_words[line][D_BITS], d_words[line][D_BITS],
             valid_words[line][1]} !== 5'b0 || ^d_words[line] === 1'bx)
          missing = missing + 1;
    end
  endtask

  function is_right(input [D_BITS-1:0] got, input [D_BITS-1:0] expected);
{% if infinity %}
    // Any NaN stands for any other.
    is_right = got === expected || (^got !== 1'bx && got[D_BITS-2:0] > {{ infinity }}
                                    && expected[D_BITS-2:0] > {{ infinity }});
{% else %}
    is_right = got === expected;
{% endif %}
  endfunction

  // Compares the outputs with those due for the operands of this line, which may lie outside the files.
  task compare(input integer from);
    reg due;
    begin
      due = 0;
      if (from >= 0 && from < LINES) due = valid_words[from][0];
      if (due) begin
        checked = checked + 1;
        if (!is_right(d, d_words[from][D_BITS-1:0])) begin
          errors = errors + 1;
          if (errors <= SHOWN)
            $display("cycle %0d: a = %h, b = %h, c = %h: d is %h, and golden has %h", from, a_words[from][A_BITS-1:0],
                     b_words[from][B_BITS-1:0], c_words[from][D_BITS-1:0], d, d_words[from][D_BITS-1:0]);
        end
      end
{% if interface.valid_out %}
      if ({{ "" if interface.valid_in else "due && " }}valid_out !== due) begin
        errors = errors + 1;
        if (errors <= SHOWN) $display("cycle %0d: the valid output is %b, and should be %b", from, valid_out, due);
      end
{% endif %}
    end
  endtask

  // Inputs change a little after a rising edge, and outputs are read just before the next.
  task settle;
    begin
      #400 clk = 0;
      #500;
    end
  endtask

  task rise;
    begin
      clk = 1;
      #100;
    end
  endtask

  task run;
    begin
      #100 {clk, valid_in, a, b, c} = 0;
      for (cycle = 0; cycle < 2 * LATENCY + 4; cycle = cycle + 1) begin
        reset = cycle < LATENCY + 2;
        settle;
        rise;
      end
      for (cycle = 0; cycle < LINES + LATENCY + 2; cycle = cycle + 1) begin
        valid_in = 0;
        if (cycle < LINES) begin
          valid_in = valid_words[cycle][0];
          a = a_words[cycle][A_BITS-1:0];
          b = b_words[cycle][B_BITS-1:0];
          c = c_words[cycle][D_BITS-1:0];
        end
        settle;
        compare(cycle - LATENCY);
        rise;
      end
    end
  endtask

  initial begin
    load;
    if (missing == 0) run;
    if (missing != 0) $display("FAIL: the .hex files are missing or short; run in their folder, or give +vectors=FOLDER");
    else if (errors != 0) $display("FAIL: %0d errors in %0d results", errors, checked);
    else if (checked != DOTS) $display("FAIL: %0d results were checked, and there should be %0d", checked, DOTS);
    else $display("PASS: all %0d results match the golden model", checked);

    // Verilog-2005 has no portable way to set the exit status.
`ifdef __ICARUS__
    $finish_and_return(errors != 0 || checked != DOTS);
`elsif VERILATOR
    if (errors != 0 || checked != DOTS) $stop;
`endif
    $finish;
  end
endmodule
