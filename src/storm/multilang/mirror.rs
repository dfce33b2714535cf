//! A topology with Storm's components and task ids, in which one task is real.
//!
//! Both systems number tasks from 1 in the order of their components' ids, so the same ids and sizes
//! give the same numbers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ShellError;
use super::exchange::Shared;
use super::relay::{FromStorm, ToStorm};
use super::setup::{Context, Setup, Streams, is_system};
use crate::engine::base::TaskId;
use crate::engine::component::Component;
use crate::engine::plan::{DEFAULT_STREAM, Stream, StreamId};
use crate::engine::topology::{Declarer, Topology, TopologyBuilder};
use crate::engine::tuple::{Fields, Values};

/// Stands for Storm's own components, whose ids are reserved, and sorts where they do.
const SYSTEM: &str = "_^\u{10ffff}system";
/// Takes the streams that are not direct. It sorts last, so it moves nobody's number.
const OUTPUT: &str = "\u{10ffff}storm";

pub(super) struct Mirror<'a> {
    pub(super) builder: TopologyBuilder,
    context: &'a Context,
    /// How many tasks each component has.
    sizes: BTreeMap<&'a str, usize>,
}

impl<'a> Mirror<'a> {
    pub(super) fn new(setup: &'a Setup) -> Result<Self, ShellError> {
        let context = &setup.context;
        let mut sizes = BTreeMap::new();
        for ((&task, id), expected) in context.tasks.range(1..).zip(1..) {
            let id = if is_system(id) { SYSTEM } else { id };
            *sizes.entry(id).or_default() += 1;
            if task != expected || sizes.last_key_value().is_some_and(|(last, _)| *last != id) {
                return refuse(format!("task {task} is out of the order of the components' ids"));
            }
        }
        let Context { task, component, .. } = context;
        let is_listed = context.tasks.get(&i64::from(*task)) == Some(component);
        if !is_listed || *task == 0 || is_system(component) {
            return refuse(format!("task {task} is not one of `{component}`"));
        }
        if sizes.last_key_value().is_some_and(|(last, _)| *last >= OUTPUT) {
            return refuse("a component's id starts with U+10FFFF".into());
        }
        Ok(Self { builder: TopologyBuilder::new(setup.topology_name()), context, sizes })
    }

    pub(super) fn task(&self) -> TaskId {
        TaskId(self.context.task)
    }

    /// The number of tasks that the hosted component has in Storm.
    pub(super) fn parallelism(&self) -> usize {
        self.sizes[self.context.component.as_str()]
    }

    /// Adds everything around the hosted component.
    pub(super) fn build(
        mut self,
        exchange: &Shared,
        is_spout: bool,
    ) -> Result<Topology, ShellError> {
        let (context, task) = (self.context, self.task());
        let own = context.component.as_str();
        let mut direct = BTreeMap::<&str, Vec<&str>>::new();
        let mut grouped: Vec<&str> = user_streams(&context.outputs).collect();
        // If Storm lacks a default stream, let Storm be the one to refuse a tuple on it.
        grouped.push(DEFAULT_STREAM);
        for (stream, targets) in context.targets.iter().filter(|(stream, _)| !is_system(stream)) {
            for (target, _) in targets.iter().filter(|(_, grouping)| grouping.is_direct()) {
                direct.entry(target).or_default().push(stream);
                grouped.retain(|each| each != stream);
            }
        }
        let is_source = |id: &str| context.sources.contains_key(id);
        if is_source(own) || direct.keys().any(|&id| id == own || is_source(id)) {
            return refuse(format!(
                "`{own}` feeds itself, or emits directly to one of its sources"
            ));
        }

        let relay = |is_direct| {
            let (exchange, starts_trees) = (Arc::clone(exchange), is_spout);
            let relay = ToStorm { exchange, is_direct, starts_trees, messages: 0 };
            move |_: &_| relay.clone()
        };
        let output = |name| Stream::<Values>::named(own, name);
        for (&id, &size) in self.sizes.iter().filter(|(id, _)| **id != own) {
            if let Some(streams) = direct.get(id) {
                let bolt = self.builder.bolt(id, size, relay(true));
                streams.iter().fold(bolt, |bolt, name| bolt.direct_grouping(&output(name)));
                continue;
            }
            let (exchange, streams) = (Arc::clone(exchange), context.sources.get(id));
            let receiver = streams.map(|_| task);
            let spout =
                self.builder.spout(id, size, move |task| FromStorm::new(&exchange, receiver, task));
            declare_streams(spout, streams.unwrap_or(&Streams::new()));
        }
        if !grouped.is_empty() {
            let bolt = self.builder.bolt(OUTPUT, 1, relay(false));
            grouped.iter().fold(bolt, |bolt, name| bolt.global_grouping(&output(name)));
        }
        Ok(self.builder.build()?)
    }
}

/// The streams that the hosted component subscribes to.
pub(super) fn inputs(context: &Context) -> impl Iterator<Item = Stream<Values>> {
    let sources = context.sources.iter().filter(|(source, _)| !is_system(source));
    sources.flat_map(|(id, streams)| user_streams(streams).map(|name| Stream::named(id, name)))
}

pub(super) fn declare_streams<'a, C: Component<Output = Values>>(
    mut component: Declarer<'a, C>,
    streams: &Streams,
) -> Declarer<'a, C> {
    for name in user_streams(streams) {
        if name == DEFAULT_STREAM {
            component = component.output_fields(&streams[name]);
        } else {
            component.stream_with_fields(StreamId::new(name), Fields::new(&streams[name]));
        }
    }
    component
}

fn user_streams(streams: &Streams) -> impl Iterator<Item = &str> {
    streams.keys().map(String::as_str).filter(|name| !is_system(name))
}

fn refuse<T>(cause: String) -> Result<T, ShellError> {
    Err(ShellError::Topology(cause))
}
