//! The bytes that a VT220 sends for a key.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// The byte that Ctrl+C sends.
pub const INTERRUPT: u8 = 0x03;

/// The byte that Ctrl+] sends, which leaves the console as in telnet.
pub const LEAVE: u8 = 0x1d;

/// The numbers in the sequences of F5 to F12.
const FUNCTION_KEY_CODES: [u8; 8] = [15, 17, 18, 19, 20, 21, 23, 24];

/// Whether a key is Ctrl+C.
pub fn is_interrupt(key: KeyEvent) -> bool {
    bytes(key) == [INTERRUPT]
}

fn control_byte(letter: char) -> u8 {
    match letter {
        // Terminals send the control characters after Z, which crossterm calls 4 to 7.
        '4'..='7' => letter as u8 - b'4' + 0x1c,
        _ => letter as u8 & 0x1f,
    }
}

/// The bytes to send for a key, which are none if a VT220 lacks it.
pub fn bytes(key: KeyEvent) -> Vec<u8> {
    // Windows reports AltGr as Ctrl and Alt together, so each counts only alone.
    let modifiers = key.modifiers - KeyModifiers::SHIFT;
    let text = match key.code {
        KeyCode::Char(letter) if modifiers == KeyModifiers::CONTROL => {
            return vec![control_byte(letter)];
        }
        KeyCode::Char(letter) if modifiers == KeyModifiers::ALT => {
            return format!("\x1b{letter}").into_bytes();
        }
        KeyCode::Char(letter) => return letter.to_string().into_bytes(),
        KeyCode::F(number @ 1..=4) => return vec![0x1b, b'O', b'O' + number],
        KeyCode::F(number @ 5..=12) => {
            return format!("\x1b[{}~", FUNCTION_KEY_CODES[usize::from(number) - 5]).into_bytes();
        }
        KeyCode::Enter => "\r",
        KeyCode::Tab => "\t",
        KeyCode::BackTab => "\x1b[Z",
        KeyCode::Backspace => "\x7f",
        KeyCode::Esc => "\x1b",
        KeyCode::Up => "\x1b[A",
        KeyCode::Down => "\x1b[B",
        KeyCode::Right => "\x1b[C",
        KeyCode::Left => "\x1b[D",
        KeyCode::Home => "\x1b[1~",
        KeyCode::Insert => "\x1b[2~",
        KeyCode::Delete => "\x1b[3~",
        KeyCode::End => "\x1b[4~",
        KeyCode::PageUp => "\x1b[5~",
        KeyCode::PageDown => "\x1b[6~",
        _ => "",
    };
    text.into()
}
