//! Makes a system call, or only spins, with known values in the registers and below the stack
//! pointer, and checks that all of them are still there afterwards.

use std::arch::asm;
use std::sync::atomic::AtomicBool;

/// The number of a system call and its first five arguments.
pub type Call = [i64; 6];

/// In place of a call, has the thread spin until the flag is set.
pub const SPIN: Call = [-1, 0, 0, 0, 0, 0];

/// The words that are checked: 64 of the vector registers, 16 of the red zone, 4 general registers.
const WORDS: usize = 84;

/// A rounding mode that is not the default, as MXCSR and FPCR have it.
const ROUNDING: u64 = if cfg!(target_arch = "x86_64") {
    0x3f80
} else {
    1 << 22
};

/// Returns the call's result, or its negative error number.
pub fn around(call: Call, flag: &AtomicBool) -> i64 {
    let mut before = [ROUNDING; WORDS + 1];
    for (index, word) in before[..WORDS].iter_mut().enumerate() {
        *word = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    let mut words = before;
    let result = exchange(call, flag, &mut words);
    assert_eq!(words, before, "registers or the red zone have changed");
    result
}

/// Moves `words` into the registers, and back after the call.
#[cfg(target_arch = "x86_64")]
fn exchange(call: Call, flag: &AtomicBool, words: &mut [u64; WORDS + 1]) -> i64 {
    assert!(is_x86_feature_detected!("avx"));
    let mut result = call[0];
    // SAFETY: it touches only `words`, the flag, the red zone, and what the caller gave the call.
    // All registers that it changes are declared, and the rounding mode is put back.
    unsafe {
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"vmovdqu ymm\n, [r12 + 32 * \n]",
            r"mov rcx, [r12 + 512 + 8 * \n]",
            r"mov [rsp - 128 + 8 * \n], rcx",
            ".endr",
            "mov r14, [r12 + 640]",
            "mov r15, [r12 + 648]",
            "mov r9, [r12 + 656]",
            "xchg rbx, [r12 + 664]",
            "ldmxcsr [r12 + 672]",
            "test rax, rax",
            "js 2f",
            "syscall",
            "jmp 3f",
            "2: cmp byte ptr [r13], 0",
            "je 2b",
            "3: stmxcsr [r12 + 672]",
            "mov ecx, [r12 + 672]",
            "mov dword ptr [r12 + 672], 0x1f80",
            "ldmxcsr [r12 + 672]",
            "mov [r12 + 672], ecx",
            "xchg rbx, [r12 + 664]",
            "mov [r12 + 656], r9",
            "mov [r12 + 648], r15",
            "mov [r12 + 640], r14",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"vmovdqu [r12 + 32 * \n], ymm\n",
            r"mov rcx, [rsp - 128 + 8 * \n]",
            r"mov [r12 + 512 + 8 * \n], rcx",
            ".endr",
            "vzeroupper",
            inout("rax") result,
            in("rdi") call[1],
            in("rsi") call[2],
            in("rdx") call[3],
            in("r10") call[4],
            in("r8") call[5],
            in("r12") words.as_mut_ptr(),
            in("r13") flag.as_ptr(),
            out("r14") _,
            out("r15") _,
            clobber_abi("C"),
        );
    }
    result
}

/// Moves `words` into the registers, and back after the call.
#[cfg(target_arch = "aarch64")]
fn exchange(call: Call, flag: &AtomicBool, words: &mut [u64; WORDS + 1]) -> i64 {
    let mut result = call[1];
    // SAFETY: it touches only `words`, the flag, and what the caller gave the call. All registers
    // that it changes are declared, and the rounding mode is put back.
    unsafe {
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            r"ldr q\n, [x20, #16 * \n]",
            ".endr",
            // This machine has no red zone, so more general registers take those words.
            ".irp n, 6,7,10,11,12,13,14,15,16,17,22,23",
            r"ldr x\n, [x20, #464 + 8 * \n]",
            ".endr",
            "ldr x9, [x20, #672]",
            "msr fpcr, x9",
            "tbnz x8, #63, 2f",
            "svc #0",
            "b 3f",
            "2: ldrb w9, [x21]",
            "cbz w9, 2b",
            "3: mrs x9, fpcr",
            "str x9, [x20, #672]",
            "msr fpcr, xzr",
            ".irp n, 6,7,10,11,12,13,14,15,16,17,22,23",
            r"str x\n, [x20, #464 + 8 * \n]",
            ".endr",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            r"str q\n, [x20, #16 * \n]",
            ".endr",
            inout("x0") result,
            in("x1") call[2],
            in("x2") call[3],
            in("x3") call[4],
            in("x4") call[5],
            in("x5") 0,
            in("x8") call[0],
            in("x20") words.as_mut_ptr(),
            in("x21") flag.as_ptr(),
            out("x22") _,
            out("x23") _,
            clobber_abi("C"),
        );
    }
    result
}
