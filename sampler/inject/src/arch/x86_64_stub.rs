//! The stub for x86-64. [`crate::stub`] says what it does.
//!
//! It begins with `rsp` at the signal frame, and with `r12` set if a call is to be finished with
//! `restart_syscall`. At the handover, `r13` has the mailbox or a negative error number.
#![allow(unsafe_code)]

use std::mem::offset_of;

use super::x86_64::{FRAME_MASK, FRAME_RESULT};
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

gptui_stub_entry:
    lea rsi, [rip + .Lblocked]
    call .Lset_mask
    call qword ptr [rip + .Lerrno_location]
    mov rbx, rax
    mov ebp, [rbx]

    xor edi, edi
    mov esi, {mailbox_bytes}
    mov edx, {protection}
    mov r10d, {map_flags}
    or r8, -1
    xor r9d, r9d
    mov eax, {mmap}
    syscall
    mov r13, rax
    test rax, rax
    js .Ldone

    lea rdi, [r13 + {thread}]
    xor esi, esi
    lea rdx, [rip + .Lnew_thread]
    mov rcx, r13
    call qword ptr [rip + .Lpthread_create]
    test eax, eax
    jz .Lstarted
    neg eax
    movsxd r13, eax
    jmp .Ldone
.Lstarted:
    mov rdi, [r13 + {thread}]
    call qword ptr [rip + .Lpthread_detach]

.Ldone:
    mov [rbx], ebp
    mov eax, {gettid}
    syscall
gptui_stub_handover:
    test r12d, r12d
    jz .Lreturn
    lea rsi, [rsp + {frame_mask}]
    call .Lset_mask
    mov eax, {restart_syscall}
    syscall
    mov [rsp + {frame_result}], rax
.Lreturn:
    mov eax, {rt_sigreturn}
    syscall

.Lset_mask:
    mov edi, {set_mask}
    xor edx, edx
    mov r10d, 8
    mov eax, {rt_sigprocmask}
    syscall
    ret

.Lnew_thread:
    endbr64
    push rbx
    push rbp
    push rax
    mov rbx, rdi
    mov eax, {gettid}
    syscall
    mov [rbx + {tid}], rax
    lea rdi, [rip + .Lfile_name]
    mov esi, {file_flags}
    mov eax, {memfd_create}
    syscall
    mov [rbx + {file}], rax
    jmp .Lidle
.Lcall:
    mov rdi, [rbx + {arguments}]
    mov rsi, [rbx + {arguments} + 8]
    call qword ptr [rbx + {function}]
    mov [rbx + {result}], rax
.Lidle:
    mov byte ptr [rbx], {idle}
    mov ebp, {max_polls}
.Lpoll:
    cmp byte ptr [rbx], {call}
    je .Lcall
    ja .Lquit
    lea rdi, [rip + .Lpause]
    xor esi, esi
    mov eax, {nanosleep}
    syscall
    dec ebp
    jnz .Lpoll
.Lquit:
    mov edi, [rbx + {file}]
    mov eax, {close}
    syscall
    pop rax
    pop rbp
    pop rbx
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
