# The whole of a guest: a boot sector, so that QEMU starts it in a second without KVM.
#
# It keeps a record in the second sector of each disk: how often it has booted with that disk,
# and whether it shut down cleanly since. It prints the records as it finds them, with this boot
# counted, and then waits for the ACPI power button.
#
# SHUTDOWN_TICKS, given to the assembler, is how long it takes to shut down. At 0 it never does.

        .code16
        .set RECORD, 0x8000             # Where a record is in memory.
        .set BOOTS, RECORD
        .set CLEAN, RECORD + 2
        .set DISK_COUNT, 0x475          # In the BIOS data area.
        .set READ, 0x02                 # Functions of the BIOS's disk service.
        .set WRITE, 0x03
        .set SERIAL, 0x3f8
        .set PM_STATUS, 0x600           # ACPI's registers, where QEMU's firmware puts them.
        .set PM_ENABLE, 0x602
        .set PM_CONTROL, 0x604
        .set POWER_BUTTON, 0x100
        .set POWER_OFF, 0x2000

        xor %ax, %ax
        mov %ax, %ds
        mov %ax, %es
        mov %ax, %ss
        mov $0x7c00, %sp
        cld
        sti
        mov $PM_ENABLE, %dx
        mov $POWER_BUTTON, %ax
        out %ax, %dx
        mov $count_boot, %di
        call update_disks
        mov $up_text, %si
        call print

idle:   hlt                             # Until the next timer tick.
        mov $PM_STATUS, %dx
        in %dx, %ax
        test $POWER_BUTTON, %ax
        jz idle
        mov $SHUTDOWN_TICKS, %cx
        jcxz idle
linger: hlt
        loop linger
        mov $mark_clean, %di
        call update_disks
        mov $PM_CONTROL, %dx
        mov $POWER_OFF, %ax
        out %ax, %dx
off:    hlt
        jmp off

# Read each disk's record, call the routine in %di, and write the record back.
update_disks:
        xor %dx, %dx
1:      mov $READ, %ah
        call transfer
        pusha
        call *%di
        popa
        mov $WRITE, %ah
        call transfer
        inc %dl
        cmp DISK_COUNT, %dl
        jb 1b
        ret

# Read or write, as %ah says, the record of disk number %dl.
transfer:
        pusha
        or $0x80, %dl
        mov $1, %al
        mov $2, %cx
        mov $RECORD, %bx
        int $0x13
        popa
        jc off                          # A guest whose disk fails never says that it is up.
        ret

count_boot:
        incw BOOTS
        mov $boots_text, %si
        mov BOOTS, %bx
        call print_field
        mov $clean_text, %si
        mov CLEAN, %bx
        call print_field
        movw $0, CLEAN
        ret

mark_clean:
        movw $1, CLEAN
        ret

# Print the text at %si, and then %bx as four hexadecimal digits.
print_field:
        call print
        mov $4, %cx
1:      rol $4, %bx
        mov %bl, %al
        and $0xf, %al
        add $'0', %al
        cmp $'9', %al
        jbe 2f
        add $'a' - '9' - 1, %al
2:      out %al, %dx
        loop 1b
        ret

# Print the text at %si. Leaves the serial port in %dx.
print:  mov $SERIAL, %dx
1:      lodsb
        test %al, %al
        jz 2f
        out %al, %dx
        jmp 1b
2:      ret

boots_text: .asciz "\ndisk: boots="
clean_text: .asciz " clean="
up_text:    .asciz "\nguest: up\n"

# Nova refuses an image with a boot sector and no partition.
        .org 446
        .byte 0x80, 0, 3, 0, 0x83, 0, 3, 0
        .long 2, 1
        .org 510
        .word 0xaa55
