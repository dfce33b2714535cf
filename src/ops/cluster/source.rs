//! Values by key, from a TOML file or the environment, and where each came from.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

use toml::de::{DeTable, DeValue};

use super::WorkerError;

const PREFIX: &str = "MICROBURST_";

pub(super) struct Source<'a> {
    file: &'a str,
    /// By `section.key`, with its line.
    entries: BTreeMap<String, (usize, DeValue<'a>)>,
    sections: BTreeMap<String, usize>,
    variables: BTreeMap<String, String>,
    /// The keys that have been asked for. Any other is unknown.
    known: Vec<String>,
}

impl<'a> Source<'a> {
    pub(super) fn new(
        (file, text): (&'a str, &'a str),
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<Self, WorkerError> {
        let line_at = |at: usize| text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
        let variables = variables.filter(|(name, _)| name.starts_with(PREFIX)).collect();
        let (entries, sections, known) = Default::default();
        let mut source = Self { file, entries, sections, variables, known };
        let table = DeTable::parse(text).map_err(|error| {
            let at = error.span().unwrap_or_default().start;
            let line = text.lines().nth(line_at(at) - 1).unwrap_or_default();
            // Only the key is quoted, as the value may be a secret.
            let key = line.split_once('=').map(|(key, _)| format!("`{}`: ", key.trim()));
            source.at_line(line_at(at), format!("{}{}", key.unwrap_or_default(), error.message()))
        })?;
        for (section, value) in table.into_inner() {
            let (line, section) = (line_at(section.span().start), section.into_inner());
            let DeValue::Table(table) = value.into_inner() else {
                source.entries.insert(section.into(), (line, DeValue::Boolean(false)));
                continue;
            };
            for (key, value) in table {
                let entry = (line_at(key.span().start), value.into_inner());
                source.entries.insert(format!("{section}.{}", key.get_ref()), entry);
            }
            source.sections.insert(section.into(), line);
        }
        Ok(source)
    }

    /// The value of `key`: the environment's, or else the file's.
    pub(super) fn get<T: Setting>(&mut self, key: &str) -> Result<Option<T>, WorkerError> {
        self.known.push(key.into());
        let complaint = || format!("`{key}` must be {}", T::expected());
        // A bad value in the file is an error even where it is overridden.
        let in_file = self.entries.get(key).map(|(line, value)| {
            T::from_toml(value).ok_or_else(|| self.at_line(*line, complaint()))
        });
        let in_environment = self
            .variables
            .get(&variable(key))
            .map(|text| T::from_text(text.trim()).ok_or_else(|| self.error(key, complaint())));
        let in_file = in_file.transpose()?;
        Ok(in_environment.transpose()?.or(in_file))
    }

    /// The file's keys in a section whose keys are the user's own.
    pub(super) fn keys_in(&mut self, section: &str) -> Vec<String> {
        let prefix = format!("{section}.");
        self.known.push(prefix.clone());
        self.entries.keys().filter_map(|key| Some(key.strip_prefix(&prefix)?.into())).collect()
    }

    /// The first key of `section` that has been asked for and has a value.
    pub(super) fn first_set(&self, section: &str) -> Option<&str> {
        let is_set = |key: &&str| {
            self.entries.contains_key(*key) || self.variables.contains_key(&variable(key))
        };
        self.known_in(section).find(is_set)
    }

    fn known_in(&self, section: &str) -> impl Iterator<Item = &str> {
        let keys = self.known.iter().map(String::as_str);
        keys.filter(move |key| key.split('.').next() == Some(section))
    }

    /// Call this once every key has been asked for.
    pub(super) fn refuse_unknown(&self) -> Result<(), WorkerError> {
        let mut sections = self.sections.iter();
        if let Some((section, &line)) = sections.find(|(it, _)| self.known_in(it).count() == 0) {
            return Err(self.at_line(line, format!("unknown section `{section}`")));
        }
        let unknown = self.entries.iter().filter(|(key, _)| !self.known.contains(key));
        if let Some((key, &(line, _))) = unknown.min_by_key(|(_, (line, _))| *line) {
            let (section, name) = key.split_once('.').unwrap_or(("", key));
            let elsewhere = self.known.iter().filter(|it| it.ends_with(&format!(".{name}")));
            let mut near: Vec<_> = elsewhere.map(String::as_str).collect();
            if near.is_empty() {
                near.extend(self.known_in(section));
            }
            let hint =
                if near.is_empty() { String::new() } else { format!("; try {}", near.join(", ")) };
            return Err(self.at_line(line, format!("unknown key `{key}`{hint}")));
        }
        let is_known = |name: &&String| self.known.iter().any(|key| variable(key) == **name);
        self.variables.keys().find(|name| !is_known(name)).map_or(Ok(()), |name| {
            let complaint = format!("unknown key; variables are named {PREFIX}SECTION_KEY");
            Err(WorkerError::settings(name, &complaint))
        })
    }

    /// An error about the value of `key`.
    pub(super) fn bad(&self, key: &str, rule: impl Display) -> WorkerError {
        self.error(key, format!("`{key}` {rule}"))
    }

    /// `value` is that of `key`, which its section cannot do without.
    pub(super) fn require<T>(&self, key: &str, value: Option<T>) -> Result<T, WorkerError> {
        let section = key.split('.').next().and_then(|section| self.first_set(section));
        let complaint = format!("`{key}` is missing; set it there, or as {}", variable(key));
        value.ok_or_else(|| self.error(section.unwrap_or(key), complaint))
    }

    fn error(&self, key: &str, complaint: String) -> WorkerError {
        match (variable(key), self.entries.get(key)) {
            (place, _) if self.variables.contains_key(&place) => {
                WorkerError::settings(&place, &complaint)
            }
            (_, Some(&(line, _))) => self.at_line(line, complaint),
            (_, None) => WorkerError::settings(self.file, &complaint),
        }
    }

    fn at_line(&self, line: usize, complaint: String) -> WorkerError {
        WorkerError::settings(&format!("{}, line {line}", self.file), &complaint)
    }
}

fn variable(key: &str) -> String {
    let name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{PREFIX}{}", name.to_ascii_uppercase())
}

/// A type that a value may have.
pub(super) trait Setting: Sized {
    fn expected() -> String;

    fn from_text(text: &str) -> Option<Self>;

    fn from_toml(value: &DeValue) -> Option<Self> {
        Self::from_text(value.as_str()?)
    }
}

macro_rules! parsed_settings {
    ($($type:ty: $expected:literal $(, $from_toml:expr)?;)*) => {$(
        impl Setting for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn from_text(text: &str) -> Option<Self> {
                text.parse().ok().filter(|_| !text.is_empty())
            }

            $(fn from_toml(value: &DeValue) -> Option<Self> {
                $from_toml(value)
            })?
        }
    )*};
}

parsed_settings! {
    String: "a string that is not empty";
    IpAddr: "an IP address";
    bool: "true or false", DeValue::as_bool;
    u16: "a whole number from 0 to 65,535", integer;
    u64: "a whole number, 0 or more", integer;
    usize: "a whole number, 0 or more", integer;
}

fn integer<T: TryFrom<i64>>(value: &DeValue) -> Option<T> {
    let integer = value.as_integer()?;
    i64::from_str_radix(integer.as_str(), integer.radix()).ok()?.try_into().ok()
}

impl Setting for Duration {
    fn expected() -> String {
        "a whole number of milliseconds".into()
    }

    fn from_text(text: &str) -> Option<Self> {
        u64::from_text(text).map(Self::from_millis)
    }

    fn from_toml(value: &DeValue) -> Option<Self> {
        integer(value).map(Self::from_millis)
    }
}

/// In the environment, commas separate the items.
impl<T: Setting> Setting for Vec<T> {
    fn expected() -> String {
        format!("a list of one or more items, each {}", T::expected())
    }

    fn from_text(text: &str) -> Option<Self> {
        text.split(',').map(|item| T::from_text(item.trim())).collect()
    }

    fn from_toml(value: &DeValue) -> Option<Self> {
        let items = value.as_array().filter(|items| !items.is_empty())?;
        items.iter().map(|item| T::from_toml(item.get_ref())).collect()
    }
}
