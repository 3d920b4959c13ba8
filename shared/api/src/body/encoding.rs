//! The `Content-Encoding` of a request.

use std::io::Read;

use axum::http::{HeaderMap, StatusCode, header};
use beckon_domain::util::text;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use crate::problem::{ApiResult, Problem};

#[derive(Clone, Copy)]
pub enum ContentEncoding {
    Gzip,
    Deflate,
}

impl ContentEncoding {
    /// `None` for an unencoded body. An unsupported encoding, or more than one, gives 415.
    pub fn from_headers(headers: &HeaderMap) -> ApiResult<Option<Self>> {
        let values = headers.get_all(header::CONTENT_ENCODING).iter().map(|value| value.to_str().unwrap_or("?"));
        let names = values.flat_map(|value| value.split(',')).map(|name| name.trim().to_ascii_lowercase());
        let names: Vec<_> = names.filter(|name| !name.is_empty() && name != "identity").collect();
        match names.join(", ").as_str() {
            "" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "deflate" => Ok(Some(Self::Deflate)),
            unsupported => Err(Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!(
                    "Content-Encoding `{}` is not supported; send the body unencoded, or as gzip or deflate",
                    text::to_single_line(unsupported, 100)
                ),
            )),
        }
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }

    pub fn create_decoder(self, encoded: &[u8]) -> Box<dyn Read + '_> {
        // `deflate` means zlib framing (RFC 1950), but some clients omit the framing.
        let is_zlib = match *encoded {
            [method, flags, ..] => method & 0x0f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0,
            _ => false,
        };
        match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(encoded)),
            Self::Deflate if is_zlib => Box::new(ZlibDecoder::new(encoded)),
            Self::Deflate => Box::new(DeflateDecoder::new(encoded)),
        }
    }
}
