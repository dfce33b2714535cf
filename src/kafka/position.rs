//! An offset, and which log it is an offset of.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The next record to read in a partition.
///
/// An offset alone is not enough. A topic that is deleted and made again has a new id, and a log whose
/// end was lost in an election hands the same offsets out again under a later leader epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) offset: i64,
    pub(crate) lineage: Lineage,
}

/// Which log. A part is `None` if the broker, or whoever stored the position, did not know it.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Lineage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) topic_id: Option<TopicId>,
    /// The epoch of a leader whose log held all that was read before the offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) leader_epoch: Option<i32>,
}

impl Lineage {
    pub(crate) fn is_of_another_topic_than(self, other: Self) -> bool {
        self.topic_id.zip(other.topic_id).is_some_and(|(ours, theirs)| ours != theirs)
    }

    /// Whether there has been an election since, which may have cut the log short.
    pub(crate) fn is_older_than(self, other: Self) -> bool {
        self.leader_epoch.zip(other.leader_epoch).is_some_and(|(ours, theirs)| ours < theirs)
    }

    /// Takes from `other` what this does not know.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            topic_id: self.topic_id.or(other.topic_id),
            leader_epoch: self.leader_epoch.or(other.leader_epoch),
        }
    }
}

impl Position {
    /// Another place in the same topic.
    pub(crate) fn moved(self, offset: i64, leader_epoch: Option<i32>) -> Self {
        Self { offset, lineage: Lineage { leader_epoch, ..self.lineage } }
    }
}

/// A topic's UUID, in the URL-safe Base64 that Kafka's own tools print.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct TopicId([u8; 22]);

impl TopicId {
    /// `None` for the zero UUID, which stands for no id.
    pub(crate) fn from_base64(text: &str) -> Option<Self> {
        let id = Self::try_from(text.replace('+', "-").replace('/', "_")).ok()?;
        (id.0 != [b'A'; 22]).then_some(id)
    }
}

impl TryFrom<String> for TopicId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let id = text.as_bytes().try_into().ok().filter(|_| text.is_ascii());
        id.map(Self).ok_or_else(|| format!("{text:?} is not a topic id"))
    }
}

impl From<TopicId> for String {
    fn from(id: TopicId) -> Self {
        id.0.iter().copied().map(char::from).collect()
    }
}

impl fmt::Debug for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}
