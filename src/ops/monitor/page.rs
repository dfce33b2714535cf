//! Prometheus's text format. One bad or repeated line would cost the whole scrape, so none can be written.
//!
//! No crate writes this page as it is. `prometheus` spells an infinite gauge `inf`, and leaves clashing
//! names and repeated series, which are most of this file, to its caller. `prometheus-client` writes
//! only OpenMetrics.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Counter,
    Gauge,
    Histogram,
}

/// Label names, each once, and their values.
#[derive(Clone, Default)]
pub(super) struct Labels(BTreeMap<String, String>);

impl Labels {
    /// A name that is taken or reserved gets the prefix that Prometheus would give it.
    pub(super) fn with(mut self, name: &str, value: impl ToString) -> Self {
        let mut name = identifier(name);
        let is_reserved = |name: &str| {
            !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                || name.starts_with("__")
        };
        while is_reserved(&name) || self.0.contains_key(&name) {
            name.insert_str(0, "exported_");
        }
        self.0.insert(name, value.to_string());
        self
    }
}

impl Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "{";
        // To Prometheus, an empty label is an absent one.
        for (name, value) in self.0.iter().filter(|(_, value)| !value.is_empty()) {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            write!(f, "{}{name}=\"{value}\"", std::mem::replace(&mut separator, ","))?;
        }
        f.write_str(if separator == "," { "}" } else { "" })
    }
}

/// Replaces what a name may not hold.
pub(super) fn identifier(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// Lines may come in any order, and leave grouped by family.
#[derive(Default)]
pub(super) struct Page(BTreeMap<String, Family>);

pub(super) struct Family {
    kind: Type,
    help: &'static str,
    series: HashSet<String>,
    /// Each without the family's name.
    lines: Vec<String>,
}

impl Page {
    /// The family `microburst_{name}`. `None` if it has another type.
    pub(super) fn family(
        &mut self,
        name: &str,
        kind: Type,
        help: &'static str,
    ) -> Option<&mut Family> {
        let new = || Family { kind, help, series: HashSet::new(), lines: Vec::new() };
        let family = self.0.entry(format!("microburst_{name}")).or_insert_with(new);
        (family.kind == kind).then_some(family)
    }

    /// Says whether the sample was added: not if its series or its name is taken.
    pub(super) fn add(
        &mut self,
        name: &str,
        kind: Type,
        help: &'static str,
        labels: &Labels,
        value: f64,
    ) -> bool {
        self.family(name, kind, help).is_some_and(|family| family.add("", labels, value))
    }
}

impl Family {
    pub(super) fn add(&mut self, suffix: &str, labels: &Labels, value: f64) -> bool {
        let series = format!("{suffix}{labels}");
        let line = match value {
            f64::INFINITY => format!("{series} +Inf"),
            f64::NEG_INFINITY => format!("{series} -Inf"),
            _ => format!("{series} {value}"),
        };
        let is_new = self.series.insert(series);
        self.lines.extend(is_new.then_some(line));
        is_new
    }
}

impl Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, Family { kind, help, lines, .. }) in &self.0 {
            let kind = match kind {
                Type::Counter => "counter",
                Type::Gauge => "gauge",
                Type::Histogram => "histogram",
            };
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
            lines.iter().try_for_each(|line| writeln!(f, "{name}{line}"))?;
        }
        Ok(())
    }
}
