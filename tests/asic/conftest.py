"""A made-up library, whose tables are linear so that any figure can be worked out by hand.

With the input's transition s and the load c, a gate rises in 10 + s + 2c ps and falls in 20 + s + 2c, with a transition
of 4 + c. It takes 1 + c fJ to rise and 2 to fall. Every input has 1 fF, and the supply is 2 V.
"""

import pytest


def table(name, template, figure):
    """The load is the first index here, as some libraries have it."""
    rows = ", \\\n".join(f'"{figure(0, load)}, {figure(100, load)}"' for load in (0, 10))
    return f"{name} ({template}) {{ values ({rows}); }}"


def output(name, function, inputs, sense, kind="combinational"):
    arcs = f"""timing () {{ related_pin : "{inputs}"; timing_sense : {sense}; timing_type : {kind};
        {table("cell_rise", "delay", lambda s, c: 10 + s + 2 * c)}
        {table("cell_fall", "delay", lambda s, c: 20 + s + 2 * c)}
        {table("rise_transition", "delay", lambda s, c: 4 + c)}
        {table("fall_transition", "delay", lambda s, c: 4 + c)} }}"""
    power = f"""internal_power () {{ related_pin : "{inputs}";
        {table("rise_power", "energy", lambda s, c: 1 + c)} {table("fall_power", "energy", lambda s, c: 2)} }}"""
    return f'pin ({name}) {{ direction : output; function : "{function}"; {arcs} {power} }}'


def gate(name, area, function, inputs, sense):
    pins = "".join(f"pin ({pin}) {{ direction : input; capacitance : 1; }}\n" for pin in inputs.split())
    return (
        f"cell ({name}) {{ area : {area}; cell_leakage_power : 1000;\n{pins}{output('Y', function, inputs, sense)} }}"
    )


def scalars(form, rise, fall):
    figures = {"rise": rise, "fall": fall}
    return " ".join(f'{form.format(edge)} (scalar) {{ values ("{x}"); }}' for edge, x in figures.items())


FLIP_FLOP = f"""cell (DFF) {{ area : 7; cell_leakage_power : 1000;
    ff (IQ, IQN) {{ clocked_on : "CK"; next_state : "D"; }}
    pin (CK) {{ direction : input; clock : true; capacitance : 1; internal_power () {{ {scalars("{}_power", 3, 4)} }} }}
    pin (D) {{ direction : input; capacitance : 1;
        timing () {{ related_pin : "CK"; timing_type : setup_rising; {scalars("{}_constraint", 5, 6)} }}
        internal_power () {{ when : "CK"; {scalars("{}_power", 0.5, 0.25)} }}
        internal_power () {{ when : "!CK"; {scalars("{}_power", 100, 100)} }} }}
    {output("Q", "IQ", "CK", "non_unate", "rising_edge")} }}"""
BUFFER = gate("BUF", 2, "A", "A", "positive_unate")
LIBRARY = f"""/* Not a real process: {{ */
library (made_up) {{
delay_model : table_lookup;
time_unit : "1ps"; voltage_unit : "1V"; current_unit : "1mA"; leakage_power_unit : "1nW"; capacitive_load_unit (1, ff);
nom_voltage : 2;
lu_table_template (delay) {{ variable_1 : total_output_net_capacitance; variable_2 : input_net_transition;
    index_1 ("0, 10"); index_2 ("0, 100"); }}
power_lut_template (energy) {{ variable_1 : total_output_net_capacitance; variable_2 : input_transition_time;
    index_1 ("0, 10"); index_2 ("0, 100"); }}
{BUFFER}
{gate("INV", 1, "A'", "A", "negative_unate")}
{gate("NAND", 2, "!(A B)", "A B", "negative_unate")}
{gate("NOR", 2, "!(A+B)", "A B", "negative_unate")}
{gate("XOR", 4, "A^B", "A B", "non_unate")}
{FLIP_FLOP}
}}
"""


@pytest.fixture
def made_up():
    return {"text": LIBRARY, "flip-flop": FLIP_FLOP, "buffer": BUFFER}
