//! The types of option values, with their parsing and formatting. Error messages follow Redis's.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::machine::total_memory;

pub trait OptionValue: Sized {
    fn parse(text: &str) -> Result<Self, String>;
    /// Formats the value as text that `parse` accepts.
    fn format(&self) -> String;
}

pub fn parse_in_range<T: OptionValue + PartialOrd>(
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let value = T::parse(text)?;
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(out_of_range(range.start().format(), range.end().format()))
    }
}

fn out_of_range(low: impl Display, high: impl Display) -> String {
    format!("argument must be between {low} and {high} inclusive")
}

/// Looks up `text` in `names`, ignoring case.
pub fn parse_choice<T: Copy>(text: &str, names: &[(&str, T)]) -> Result<T, String> {
    names
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text))
        .map(|&(_, value)| value)
        .ok_or_else(|| {
            let names: Vec<_> = names.iter().map(|&(name, _)| name).collect();
            format!("argument(s) must be one of the following: {}", names.join(", "))
        })
}

macro_rules! integer_values {
    ($($type:ty),*) => {$(
        impl OptionValue for $type {
            fn parse(text: &str) -> Result<Self, String> {
                let number: i128 = text.parse().map_err(|_| "argument couldn't be parsed into an integer")?;
                number.try_into().map_err(|_| if number < 0 { "argument must not be negative".into() } else { format!("argument must be at most {}", Self::MAX) })
            }

            fn format(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
integer_values!(u8, u16, u32, u64, usize, i64);

impl OptionValue for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn format(&self) -> String {
        self.clone()
    }
}

impl OptionValue for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        std::path::absolute(text).map_err(|error| error.to_string())
    }

    fn format(&self) -> String {
        self.display().to_string()
    }
}

/// A size such as `512mb`. As in Redis, `k` is 1,000 and `kb` is 1,024.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct ByteSize(pub u64);

impl OptionValue for ByteSize {
    fn parse(text: &str) -> Result<Self, String> {
        const UNITS: [(&str, u64); 8] = [
            ("", 1),
            ("b", 1),
            ("k", 1_000),
            ("kb", 1 << 10),
            ("m", 1_000_000),
            ("mb", 1 << 20),
            ("g", 1_000_000_000),
            ("gb", 1 << 30),
        ];
        let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let bytes = || number.parse::<u64>().ok()?.checked_mul(parse_choice(unit, &UNITS).ok()?);
        bytes().map(Self).ok_or_else(|| "argument must be a memory value".into())
    }

    fn format(&self) -> String {
        self.0.to_string()
    }
}

/// A limit in bytes, given as a size or as a percentage of the machine's memory. 0 is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryLimit(pub u64);

impl MemoryLimit {
    /// Returns the limit in bytes, or `u64::MAX` if there is no limit.
    pub fn limit(self) -> u64 {
        if self.0 == 0 { u64::MAX } else { self.0 }
    }
}

impl OptionValue for MemoryLimit {
    fn parse(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%') {
            Some(percent) => {
                Ok(Self(total_memory().unwrap_or(0) / 100 * parse_in_range(percent, 0..=100)?))
            }
            None => ByteSize::parse(text).map(|ByteSize(bytes)| Self(bytes)),
        }
    }

    fn format(&self) -> String {
        self.0.to_string()
    }
}

/// An error rate that a filter accepts. Rates above 0.25 are lowered to 0.25.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ErrorRate(pub f64);

impl ErrorRate {
    pub(super) fn parse_from(text: &str, lowest: f64) -> Result<Self, String> {
        match text.parse::<f64>() {
            Ok(rate) if (lowest..1.0).contains(&rate) => Ok(Self(rate.min(0.25))),
            _ => Err(format!("argument must be a number from {lowest:e} to below 1, such as 0.01")),
        }
    }
}

impl OptionValue for ErrorRate {
    fn parse(text: &str) -> Result<Self, String> {
        Self::parse_from(text, 1e-20)
    }

    fn format(&self) -> String {
        self.0.to_string()
    }
}

/// Defines an enum option. Its values are the names of the variants in lower case.
macro_rules! enum_option {
    ($name:ident { $($(#[$attribute:meta])* $variant:ident),* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$attribute])* $variant),*
        }

        impl OptionValue for $name {
            fn parse(text: &str) -> Result<Self, String> {
                parse_choice(text, &[$((&Self::$variant.format(), Self::$variant)),*])
            }

            fn format(&self) -> String {
                format!("{self:?}").to_lowercase()
            }
        }
    };
}
enum_option!(LogLevel {
    Debug,
    Verbose,
    #[default]
    Notice,
    Warning,
    Nothing
});
enum_option!(Fsync {
    #[default]
    Everysec,
    Always,
    No
});
enum_option!(Layout {
    #[default]
    Native,
    Redisbloom
});
enum_option!(LogFormat {
    #[default]
    Plain,
    Json
});
enum_option!(ClientAuth {
    #[default]
    Yes,
    No,
    Optional
});
enum_option!(DebugAccess {
    #[default]
    No,
    Yes,
    Local
});
enum_option!(ChannelDefault {
    #[default]
    ResetChannels,
    AllChannels
});
enum_option!(EndpointType {
    #[default]
    Ip,
    Hostname
});
enum_option!(Supervisor {
    #[default]
    No,
    Systemd,
    Auto
});

impl OptionValue for bool {
    fn parse(text: &str) -> Result<Self, String> {
        parse_choice(text, &[("yes", true), ("no", false)])
            .map_err(|_| "argument must be 'yes' or 'no'".into())
    }

    fn format(&self) -> String {
        if *self { "yes" } else { "no" }.into()
    }
}

/// A snapshot is due once both this many seconds have passed and this many changes were made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SavePoint {
    pub seconds: u64,
    pub changes: u64,
}

impl OptionValue for Vec<SavePoint> {
    fn parse(text: &str) -> Result<Self, String> {
        let numbers: Result<Vec<u64>, _> = text.split_whitespace().map(str::parse).collect();
        match numbers.as_deref().map(<[u64]>::as_chunks) {
            Ok((pairs, [])) => {
                Ok(pairs.iter().map(|&[seconds, changes]| SavePoint { seconds, changes }).collect())
            }
            _ => Err("Invalid save parameters".into()),
        }
    }

    fn format(&self) -> String {
        self.iter()
            .map(|point| format!("{} {}", point.seconds, point.changes))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// An address to listen on. With a leading `-`, the address is skipped if it is not available.
#[derive(Clone, Debug, PartialEq)]
pub struct BindAddress(String);

impl BindAddress {
    pub fn is_optional(&self) -> bool {
        self.0.starts_with('-')
    }

    pub fn host(&self) -> &str {
        match self.0.trim_start_matches('-') {
            "*" => "0.0.0.0",
            "::*" => "::",
            host => host,
        }
    }
}

impl OptionValue for Vec<BindAddress> {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.split_whitespace().map(|word| BindAddress(word.into())).collect())
    }

    fn format(&self) -> String {
        self.iter().map(|address| address.0.as_str()).collect::<Vec<_>>().join(" ")
    }
}

/// A file mode, written in octal. 0 leaves the mode to the umask.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Permissions(pub u32);

impl OptionValue for Permissions {
    fn parse(text: &str) -> Result<Self, String> {
        let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
        mode.map(Self).ok_or("argument must be an octal mode such as 770".into())
    }

    fn format(&self) -> String {
        format!("{:o}", self.0)
    }
}

/// The server that a replica follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Primary {
    pub host: String,
    pub port: u16,
}

impl Display for Primary {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// Parses a host name or an IP address, which may be empty. The characters are restricted because
/// the value appears in `INFO`, where it must not be able to forge a field.
pub fn parse_host(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte);
    let is_valid = text.len() <= 255 && text.bytes().all(is_allowed);
    is_valid.then(|| text.into()).ok_or("argument must be a host name or an IP address".into())
}

/// A name of a cluster or a shard. It appears in etcd's keys, in `INFO` and in metrics.
pub fn parse_name(text: &str) -> Result<String, String> {
    const MAX_NAME_BYTES: usize = 64;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    let is_valid = text.len() <= MAX_NAME_BYTES && text.bytes().all(is_allowed);
    let problem = format!("argument must have at most {MAX_NAME_BYTES} letters, digits and .-_");
    is_valid.then(|| text.into()).ok_or(problem)
}

pub fn parse_etcd_urls(text: &str) -> Result<String, String> {
    let is_url = |url: &str| {
        let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
        let authority = rest.map(|rest| rest.trim_end_matches('/'));
        authority.is_some_and(|it| !it.is_empty() && !it.contains(['/', '@', '?', '#', ' ']))
    };
    let is_valid = text.split_terminator(',').map(str::trim).all(is_url);
    let problem = "argument must be URLs such as http://10.0.0.1:2379, with commas between them";
    is_valid.then(|| text.into()).ok_or(problem.into())
}

impl OptionValue for Option<Primary> {
    fn parse(text: &str) -> Result<Self, String> {
        match Vec::from_iter(text.split_whitespace())[..] {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => {
                Ok(None)
            }
            [host, port] => Ok(Some(Primary {
                host: parse_host(host)?,
                port: parse_in_range(port, 1..=u16::MAX)?,
            })),
            _ => Err("argument must be a host and a port, with a space between them".into()),
        }
    }

    fn format(&self) -> String {
        self.as_ref().map(|Primary { host, port }| format!("{host} {port}")).unwrap_or_default()
    }
}
