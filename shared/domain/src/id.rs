//! The identifiers of jobs, runs, tasks, requests, pull requests, deliveries and tickets.
//!
//! Each is a distinct type, so one cannot be passed where another is expected. All serialise as their inner value.

use std::fmt;
use std::num::ParseIntError;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Time;

macro_rules! define_numeric_id {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl From<u64> for $name {
            fn from(number: u64) -> Self {
                Self(number)
            }
        }

        impl From<$name> for u64 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

macro_rules! define_string_id {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn new(text: impl Into<String>) -> Self {
                Self(text.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

define_numeric_id!(JobId);
define_numeric_id!(RunId);
define_numeric_id!(TaskId);
define_numeric_id!(RequestId);
define_numeric_id! {
    /// Beckon's id for a pull request that it owns, which differs from its number at the code host.
    PullRequestId
}
define_string_id! {
    /// Sorts by arrival time.
    DeliveryId
}
define_string_id! {
    /// A ticket's immutable identity: its source, its site and the provider's id. Its key, such as `ENG-12`, can change.
    TicketId
}

/// A delivery id is 32 hexadecimal digits. The first 12 are its time in milliseconds, so ids sort by time.
const DELIVERY_ID_LENGTH: usize = 32;
const TIME_PREFIX_LENGTH: usize = 12;

pub fn is_delivery_id(text: &str) -> bool {
    text.len() == DELIVERY_ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The prefix of the ids that are generated at `time`. It sorts before all of them, and after all earlier ones.
pub fn format_time_prefix(time: Time) -> String {
    format!("{:0TIME_PREFIX_LENGTH$x}", time.millis())
}

/// The time at which `id` was generated, or `None` if it does not start with a time prefix.
pub fn parse_time_prefix(id: &str) -> Option<Time> {
    i64::from_str_radix(id.get(..TIME_PREFIX_LENGTH)?, 16).ok().map(Time::from_millis)
}
