//! What we need of librdkafka that the `rdkafka` crate does not wrap: topic ids, leader epochs, the
//! high watermark, the partition that an error is about, and header names that are not UTF-8.
//!
//! All of the Kafka code's `unsafe` is here.

#![allow(unsafe_code)]

mod admin;
mod queue;

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::NonNull;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer;
use rdkafka::topic_partition_list::TopicPartitionList;

use super::client::Client;
pub(super) use admin::{high_watermarks, topic_id};
pub(super) use queue::{Event, Fetched, Queue, Trouble};

/// An object of librdkafka's that is ours to destroy.
struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `pointer` is null, or the caller owns it and `destroy` is its destructor.
    #[inline]
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    #[inline]
    fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `new` was promised that this is the object's destructor, and it runs once.
        unsafe { (self.destroy)(self.get()) }
    }
}

/// The leader epoch of the list's element at `index`.
pub(super) fn leader_epoch(list: &TopicPartitionList, index: usize) -> Option<i32> {
    // SAFETY: the element lives as long as the list.
    known(unsafe { sys::rd_kafka_topic_partition_get_leader_epoch(element(list, index)) })
}

pub(super) fn set_leader_epoch(list: &mut TopicPartitionList, index: usize, epoch: i32) {
    // SAFETY: the element lives as long as the list, which nobody else is reading.
    unsafe { sys::rd_kafka_topic_partition_set_leader_epoch(element(list, index), epoch) }
}

/// Sets each element to the place after the last record or marker that was polled from its partition.
pub(super) fn read_positions(client: &Client, list: &mut TopicPartitionList) {
    // SAFETY: both are live, and nobody else is reading the list. Errors are set in its elements.
    unsafe { sys::rd_kafka_position(client.client().native_ptr(), list.ptr()) };
}

fn element(list: &TopicPartitionList, index: usize) -> *mut sys::rd_kafka_topic_partition_t {
    assert!(index < list.count());
    // SAFETY: `elems` is an array of `count` elements.
    unsafe { (*list.ptr()).elems.add(index) }
}

/// librdkafka's epoch for none is -1.
#[inline]
fn known(epoch: i32) -> Option<i32> {
    (epoch >= 0).then_some(epoch)
}

/// # Safety
///
/// `pointer` is null, or a C string that lives for `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    if pointer.is_null() {
        return Cow::Borrowed("");
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy()
}

#[inline]
fn millis(duration: Duration) -> c_int {
    duration.as_millis().try_into().unwrap_or(c_int::MAX)
}
