//! Sizes in bytes, such as `512M`.

/// The bytes in a size. Its units are powers of 1024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let upper = text.to_uppercase();
    let size = upper.trim_end_matches("IB").trim_end_matches('B');
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit);
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024_f64.powi(power as i32));
    bytes
        .filter(|bytes| *bytes >= 1.0)
        .map(|bytes| bytes as usize)
        .ok_or("write a size such as 512M or 4G".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_any_spelling() {
        for text in ["512M", "512mb", "512MiB", "0.5G", "536870912"] {
            assert_eq!(parse_size(text), Ok(512 << 20), "{text}");
        }
        for text in ["", "0", "-1G", "lots", "5X"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
