//! Encodes items as DynamoDB attributes. Writes are billed per kilobyte, so attribute names are short and long bodies
//! are compressed.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Context, Result};
use aws_sdk_dynamodb::types::AttributeValue;
use beckon_domain::Time;
use beckon_engine::ports::{Index, Item, Key};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

pub type Attributes = HashMap<String, AttributeValue>;

pub const PARTITION_KEY: &str = "pk";
pub const SORT_KEY: &str = "sk";
pub const VERSION: &str = "v";
pub const EXPIRES: &str = "ttl";
pub const TOTAL: &str = "n";
const FORMAT: &str = "f";
const BODY: &str = "b";
/// An item with a smaller body costs one write unit even without compression.
const MIN_COMPRESSED_BYTES: usize = 700;

/// The names of the key attributes of the table or of an index.
pub struct KeyNames {
    pub partition: String,
    pub sort: String,
}

impl KeyNames {
    pub fn for_table() -> Self {
        Self { partition: PARTITION_KEY.to_owned(), sort: SORT_KEY.to_owned() }
    }

    pub fn for_index(index: Index) -> Self {
        Self { partition: format!("{index}_pk"), sort: format!("{index}_sk") }
    }
}

pub fn encode_number(value: impl ToString) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

/// Encodes `time` in seconds, the unit of DynamoDB's TTL.
pub fn encode_expiry(time: Time) -> AttributeValue {
    encode_number(time.millis().cast_unsigned().div_ceil(1000))
}

pub fn encode_key(key: &Key) -> Attributes {
    [(PARTITION_KEY, &key.partition), (SORT_KEY, &key.sort)]
        .map(|(name, value)| (name.to_owned(), AttributeValue::S(value.clone())))
        .into()
}

pub fn encode_item(item: &Item) -> Result<Attributes> {
    let body = if item.body.len() < MIN_COMPRESSED_BYTES {
        AttributeValue::S(item.body.clone())
    } else {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(item.body.as_bytes())?;
        AttributeValue::B(encoder.finish()?.into())
    };
    let mut attributes = encode_key(&item.key);
    let fields = [(VERSION, encode_number(item.version)), (FORMAT, encode_number(item.format)), (BODY, body)];
    let fields = fields.into_iter().chain(item.expires_at.map(|time| (EXPIRES, encode_expiry(time))));
    attributes.extend(fields.map(|(name, value)| (name.to_owned(), value)));
    for (index, key) in &item.index_entries {
        let names = KeyNames::for_index(*index);
        attributes.insert(names.partition, AttributeValue::S(key.partition.clone()));
        attributes.insert(names.sort, AttributeValue::S(key.sort.clone()));
    }
    Ok(attributes)
}

pub fn get_string(attributes: &Attributes, name: &str) -> Result<String> {
    attributes
        .get(name)
        .and_then(|value| value.as_s().ok())
        .cloned()
        .with_context(|| format!("a DynamoDB item has no string attribute `{name}`"))
}

pub fn get_integer(attributes: &Attributes, name: &str) -> Option<i64> {
    attributes.get(name)?.as_n().ok()?.parse().ok()
}

pub fn decode_key(attributes: &Attributes) -> Result<Key> {
    Ok(Key { partition: get_string(attributes, PARTITION_KEY)?, sort: get_string(attributes, SORT_KEY)? })
}

pub fn decode_item(attributes: &Attributes) -> Result<Item> {
    let body = match attributes.get(BODY) {
        Some(AttributeValue::B(compressed)) => std::io::read_to_string(DeflateDecoder::new(compressed.as_ref()))?,
        _ => get_string(attributes, BODY)?,
    };
    Ok(Item {
        key: decode_key(attributes)?,
        version: get_integer(attributes, VERSION).context("a DynamoDB item has no version attribute")?,
        format: get_integer(attributes, FORMAT).context("a DynamoDB item has no format attribute")?.try_into()?,
        expires_at: get_integer(attributes, EXPIRES).map(|seconds| Time::from_millis(seconds.saturating_mul(1000))),
        body,
        index_entries: Vec::new(),
    })
}
