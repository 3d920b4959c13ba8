//! HMAC-SHA256, SHA-256 and constant-time comparison.

use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};

pub fn sign(secret: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&Key::new(HMAC_SHA256, secret), message).as_ref().to_vec()
}

pub fn sign_hex(secret: &str, message: &[u8]) -> String {
    hex::encode(sign(secret.as_bytes(), message))
}

/// Compares in constant time.
pub fn verify(key: &[u8], message: &[u8], digest: &[u8]) -> bool {
    hmac::verify(&Key::new(HMAC_SHA256, key), message, digest).is_ok()
}

pub fn verify_hex(secret: &str, message: &[u8], digest: &str) -> bool {
    hex::decode(digest).is_ok_and(|digest| verify(secret.as_bytes(), message, &digest))
}

/// Compares a secret that is sent in plain text, in constant time.
pub fn constant_time_eq(expected: &str, actual: &str) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(expected.as_bytes(), actual.as_bytes()).is_ok()
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}
