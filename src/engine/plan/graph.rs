//! A topology's structure, once it has been checked.

use std::any::{TypeId, type_name};
use std::ops::Range;
use std::time::Duration;

use super::Grouping;
use crate::engine::base::TaskId;
use crate::engine::flow::Layout;
use crate::engine::tuple::{Fields, Input, InvalidTuple, Key, Schema, Shape, Tuple};

pub(crate) struct Graph {
    pub(crate) name: String,
    /// Sorted by id, which is also the order of their tasks.
    pub(crate) components: Vec<ComponentInfo>,
    /// A frame names its stream by position in this list.
    pub(crate) streams: Vec<StreamInfo>,
    /// The components, each before those that subscribe to it.
    pub(crate) upstream_first: Vec<usize>,
}

pub(crate) struct ComponentInfo {
    pub(crate) id: String,
    pub(crate) is_spout: bool,
    pub(crate) tasks: Vec<TaskId>,
    /// The first is the default stream.
    pub(crate) streams: Range<usize>,
    /// The same streams, sorted by name.
    pub(crate) streams_by_name: Vec<usize>,
    pub(crate) inputs: Vec<Subscription>,
    pub(crate) options: Options,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub(crate) tick: Option<Duration>,
    pub(crate) dedicated_thread: bool,
    pub(crate) max_restarts: u64,
    /// It is the end of a host's handle, so its default worker is 0.
    pub(crate) serves_host: bool,
}

/// Validates an archive as a stream's type, and shows it as a key, for a caller that does not know the type.
pub(crate) type WithKey = fn(&[u8], &mut dyn FnMut(&dyn Key)) -> Result<(), InvalidTuple>;

pub(crate) struct StreamInfo {
    pub(crate) component: usize,
    pub(crate) name: String,
    pub(crate) type_id: TypeId,
    pub(crate) type_name: &'static str,
    pub(crate) schema: Schema,
    pub(crate) layout: Layout,
    pub(crate) with_key: WithKey,
    pub(crate) fields: Fields,
    /// The user named the fields, as for `Values`, and each tuple must have that many.
    pub(crate) has_declared_fields: bool,
    /// Each subscribing component, in order, and the position of this stream among its inputs.
    pub(crate) subscribers: Vec<(usize, usize)>,
}

impl StreamInfo {
    /// `build` fills in the component and the subscribers.
    pub(crate) fn of<T: Tuple>(name: &str) -> Self {
        let schema = Schema::of::<T>();
        let fields = match &schema.shape {
            Shape::Struct(fields) => Fields::new(fields.iter().map(|(name, _)| name)),
            _ => Fields::default(),
        };
        Self {
            component: 0,
            name: name.into(),
            type_id: TypeId::of::<T>(),
            type_name: type_name::<T>(),
            schema,
            layout: Layout::of::<T>(),
            with_key: |archive, show| Input::<T>::from_bytes(archive).map(|tuple| show(&tuple)),
            fields,
            has_declared_fields: false,
            subscribers: Vec::new(),
        }
    }
}

pub(crate) struct Subscription {
    pub(crate) stream: usize,
    pub(crate) grouping: Grouping,
    /// The positions of a keyed grouping's fields.
    pub(crate) key: Vec<usize>,
}

impl Graph {
    pub(crate) fn position(&self, component: &str) -> Option<usize> {
        self.components.binary_search_by(|each| each.id.as_str().cmp(component)).ok()
    }

    /// The component of a task that exists.
    pub(crate) fn position_of(&self, task: TaskId) -> usize {
        self.components.partition_point(|each| each.tasks[0] <= task) - 1
    }

    pub(crate) fn component_of(&self, task: TaskId) -> &ComponentInfo {
        &self.components[self.position_of(task)]
    }

    pub(crate) fn find_stream(&self, component: usize, name: &str) -> Option<usize> {
        let sorted = &self.components[component].streams_by_name;
        let found = sorted.binary_search_by(|&stream| self.streams[stream].name.as_str().cmp(name));
        found.ok().map(|position| sorted[position])
    }

    /// Each component that subscribes to `stream`, and how.
    pub(crate) fn subscribers(
        &self,
        stream: usize,
    ) -> impl Iterator<Item = (usize, &Subscription)> {
        let subscribers = self.streams[stream].subscribers.iter();
        subscribers.map(|&(bolt, input)| (bolt, &self.components[bolt].inputs[input]))
    }

    /// How `component` subscribes to `stream`, if it does.
    pub(crate) fn subscription(&self, component: usize, stream: usize) -> Option<&Subscription> {
        let subscribers = &self.streams[stream].subscribers;
        let found = subscribers.binary_search_by_key(&component, |&(bolt, _)| bolt).ok()?;
        Some(&self.components[component].inputs[subscribers[found].1])
    }

    /// The components that `component` subscribes to.
    pub(crate) fn sources(&self, component: usize) -> impl Iterator<Item = usize> {
        self.components[component].inputs.iter().map(|input| self.streams[input.stream].component)
    }
}
