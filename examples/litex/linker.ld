/* The firmware sets its own variables: nothing copies initial values into the RAM, or clears it. */
INCLUDE generated/regions.ld
ENTRY(_start)

SECTIONS {
    .text : { KEEP(*(.text.start)) *(.text .text.*) } > rom
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > rom
    .data : { *(.data .data.* .sdata .sdata.*) } > main_ram
    .bss (NOLOAD) : { *(.bss .bss.* .sbss .sbss.*) } > main_ram
}

_stack_top = ORIGIN(sram) + LENGTH(sram);
ASSERT(SIZEOF(.data) == 0, "this firmware cannot initialise variables");
