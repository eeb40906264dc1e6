//! The stub for aarch64. [`crate::stub`] says what it does.
//!
//! It begins with `sp` at the signal frame, and with `x19` set if a call is to be finished with
//! `restart_syscall`. At the handover, `x20` has the mailbox or a negative error number. Its page
//! may be guarded by BTI, so the new thread's function begins with `bti c`, written as a hint.
#![allow(unsafe_code)]

use std::mem::offset_of;

use super::aarch64::{FRAME_MASK, FRAME_RESULT};
use crate::contract::{self, Mailbox};

// SAFETY: this only adds constants to the program, which never runs them itself.
std::arch::global_asm!(
    r#"
    .pushsection .rodata.gptui_stub, "a"
    .globl gptui_stub_start, gptui_stub_entry, gptui_stub_handover, gptui_stub_end
    .hidden gptui_stub_start, gptui_stub_entry, gptui_stub_handover, gptui_stub_end
    .balign 16
gptui_stub_start:
    .quad {magic}
.Lerrno_location: .quad 0
.Lpthread_create: .quad 0
.Lpthread_detach: .quad 0
.Lblocked: .quad {blocked}
.Lpause: .quad 0, {poll_ns}
.Lfile_name: .asciz "libgptui-probe-attached"

    .balign 4
gptui_stub_entry:
    adr x1, .Lblocked
    bl .Lset_mask
    ldr x9, .Lerrno_location
    blr x9
    mov x21, x0
    ldr w22, [x21]

    mov x0, #0
    mov x1, #{mailbox_bytes}
    mov x2, #{protection}
    mov x3, #{map_flags}
    mov x4, #-1
    mov x5, #0
    mov x8, #{mmap}
    svc #0
    mov x20, x0
    tbnz x0, #63, .Ldone

    add x0, x20, #{thread}
    mov x1, #0
    adr x2, .Lnew_thread
    mov x3, x20
    ldr x9, .Lpthread_create
    blr x9
    cbz w0, .Lstarted
    sxtw x0, w0
    neg x20, x0
    b .Ldone
.Lstarted:
    ldr x0, [x20, #{thread}]
    ldr x9, .Lpthread_detach
    blr x9

.Ldone:
    str w22, [x21]
    mov x8, #{gettid}
    svc #0
gptui_stub_handover:
    cbz x19, .Lreturn
    add x1, sp, #{frame_mask}
    bl .Lset_mask
    mov x8, #{restart_syscall}
    svc #0
    str x0, [sp, #{frame_result}]
.Lreturn:
    mov x8, #{rt_sigreturn}
    svc #0

.Lset_mask:
    mov x0, #{set_mask}
    mov x2, #0
    mov x3, #8
    mov x8, #{rt_sigprocmask}
    svc #0
    ret

.Lnew_thread:
    hint #34
    stp x29, x30, [sp, #-32]!
    stp x19, x20, [sp, #16]
    mov x19, x0
    mov x8, #{gettid}
    svc #0
    str x0, [x19, #{tid}]
    adr x0, .Lfile_name
    mov x1, #{file_flags}
    mov x8, #{memfd_create}
    svc #0
    str x0, [x19, #{file}]
    b .Lidle
.Lcall:
    ldp x0, x1, [x19, #{arguments}]
    ldr x9, [x19, #{function}]
    blr x9
    str x0, [x19, #{result}]
.Lidle:
    mov w9, #{idle}
    stlrb w9, [x19]
    mov w20, #{max_polls}
.Lpoll:
    ldarb w9, [x19]
    cmp w9, #{call}
    b.eq .Lcall
    b.hi .Lquit
    adr x0, .Lpause
    mov x1, #0
    mov x8, #{nanosleep}
    svc #0
    subs w20, w20, #1
    b.ne .Lpoll
.Lquit:
    ldr x0, [x19, #{file}]
    mov x8, #{close}
    svc #0
    ldp x19, x20, [sp, #16]
    ldp x29, x30, [sp], #32
    ret
gptui_stub_end:
    .popsection
    "#,
    magic = const contract::MAGIC,
    blocked = const contract::BLOCKED_SIGNALS as i64,
    poll_ns = const contract::POLL_NS,
    max_polls = const contract::MAX_POLLS,
    mailbox_bytes = const contract::MAILBOX_BYTES,
    idle = const contract::IDLE,
    call = const contract::CALL,
    thread = const offset_of!(Mailbox, thread),
    tid = const offset_of!(Mailbox, tid),
    file = const offset_of!(Mailbox, file),
    function = const offset_of!(Mailbox, function),
    arguments = const offset_of!(Mailbox, arguments),
    result = const offset_of!(Mailbox, result),
    frame_mask = const FRAME_MASK,
    frame_result = const FRAME_RESULT,
    protection = const libc::PROT_READ | libc::PROT_WRITE,
    map_flags = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    file_flags = const libc::MFD_CLOEXEC,
    set_mask = const libc::SIG_SETMASK,
    close = const libc::SYS_close,
    gettid = const libc::SYS_gettid,
    memfd_create = const libc::SYS_memfd_create,
    mmap = const libc::SYS_mmap,
    nanosleep = const libc::SYS_nanosleep,
    restart_syscall = const libc::SYS_restart_syscall,
    rt_sigprocmask = const libc::SYS_rt_sigprocmask,
    rt_sigreturn = const libc::SYS_rt_sigreturn,
);
