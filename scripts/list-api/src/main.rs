//! Prints the public items in one file of rustdoc JSON. `scripts/public-api.sh` runs it.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args().nth(1).ok_or("usage: list-api FILE.json")?;
    // Auto traits stay, since losing Send is a break.
    print!("{}", public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?);
    Ok(())
}
