//! Webhook signatures, written from the providers' documentation. They share no code with the product, so a mistake
//! in its verification cannot be repeated here.

use aws_lc_rs::hmac;

pub fn compute_hmac_sha256(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}

pub fn compute_hex_hmac_sha256(secret: &str, message: &[u8]) -> String {
    compute_hmac_sha256(secret.as_bytes(), message).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
