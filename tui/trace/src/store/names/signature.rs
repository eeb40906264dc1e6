//! Demanglers spell one function differently: `f<(int)8, (bool)1>(T1)` in Nsight is `f<8, true>(int)` elsewhere.

/// The words of `name` outside any parentheses, which hold only casts and parameters.
pub(super) fn of(name: &str) -> String {
    let name = name.replace("(bool)0", "false").replace("(bool)1", "true").replace("<unnamed>", "");
    // Nsight's `(instance 2)` is the number of a lambda, `#2` elsewhere.
    let pieces = name.split("(instance ").enumerate();
    let name: String = pieces.map(|(index, piece)| piece.replacen(')', "", index.min(1))).collect();
    let mut depth = 0usize;
    let outside = |letter: char| {
        depth = (depth + usize::from(letter == '(')).saturating_sub(usize::from(letter == ')'));
        if depth == 0 && (letter.is_alphanumeric() || "_-".contains(letter)) { letter } else { ' ' }
    };
    let outside: String = name.chars().map(outside).collect();
    let words = outside.split_whitespace().filter(|word| !["void", "const"].contains(word));
    let is_number = |word: &str| word.starts_with(|letter: char| letter.is_ascii_digit() || letter == '-');
    words
        .map(|word| if is_number(word) { word.trim_end_matches(['u', 'l']) } else { word })
        .collect::<Vec<_>>()
        .join(" ")
}
