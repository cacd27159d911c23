//! Numbers as people read them, for this crate's messages and the command's.

/// `1 leaf` or `2 leaves`.
pub fn plural(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A real number to four significant digits.
pub fn real(value: f64) -> String {
    match value.abs() {
        size if value.fract() == 0.0 && size < 1e7 => format!("{value}"),
        size @ 1e-3..1e4 => format!("{value:.*}", (3.0 - size.log10().floor()) as usize),
        _ => format!("{value:.3e}"),
    }
}
