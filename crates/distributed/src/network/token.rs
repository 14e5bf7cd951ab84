//! The shared secret.

use http::HeaderValue;
use http::header::{AUTHORIZATION, HeaderMap};
use subtle::ConstantTimeEq;

use crate::SetupError;

/// It is marked sensitive, and so never printed.
#[derive(Debug, Clone)]
pub struct Token(HeaderValue);

impl Token {
    /// Space around it is dropped, as a secret read from a file ends in a line break.
    pub fn new(secret: &str) -> Result<Self, SetupError> {
        let header = HeaderValue::from_bytes(format!("Bearer {}", secret.trim()).as_bytes()).ok();
        let mut header = header.filter(|_| !secret.trim().is_empty()).ok_or_else(|| {
            SetupError(
                "the workers' token is empty or spans lines; make one with `openssl rand -hex 32`".into(),
            )
        })?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    pub fn sign(&self, headers: &mut HeaderMap) {
        headers.insert(AUTHORIZATION, self.0.clone());
    }

    pub fn has_signed(&self, headers: &HeaderMap) -> bool {
        headers.get(AUTHORIZATION).is_some_and(|given| given.as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}
