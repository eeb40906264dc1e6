//! Times, sizes, rates and addresses, as people type them.

/// Reads the input as each kind of quantity.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(duration) = quantity::duration(&text) {
        let in_nanoseconds = format!("{}ns", duration.as_nanos());
        assert_eq!(quantity::duration(&in_nanoseconds), Ok(duration));
    }
    if let Ok((host, _)) = quantity::host_and_port(&text, 1) {
        assert!(!host.is_empty());
    }
    let _ = quantity::size(&text);
    let _ = quantity::rate(&text);
    let _ = quantity::port(&text);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "1.5s",
        "200 µs",
        "1h30min",
        "3600.000000001s",
        "1.5 GiB",
        "64k",
        "50kB/s",
        "node:7007",
        "[::1]:80",
    ];
    texts.map(Vec::from).to_vec()
}
