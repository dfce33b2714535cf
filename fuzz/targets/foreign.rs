//! Archives from outside the process. Every part of one that passes validation can be read.

#![no_main]

use std::fmt::Debug;
use std::net::IpAddr;

use microburst::{Retained, Tuple, Values};

#[microburst::tuple]
#[derive(Debug)]
enum Node {
    Flags(Option<bool>, char),
    Wide(Box<u128>),
    Text(String),
    Pair(Box<(Node, [Node; 2])>),
    List(Vec<Node>),
    Address(#[tuple(opaque = "ip")] IpAddr),
}

fn read<T: Tuple + Debug>(bytes: &[u8]) {
    let Ok(tuple) = Retained::<T>::from_bytes(bytes) else { return };
    let owned = tuple.as_input().deserialize().unwrap();
    let forwarded = Retained::<T>::new(tuple.clone().as_input()).unwrap();
    for again in [forwarded, Retained::<T>::new(&owned).unwrap()] {
        assert_eq!(format!("{:?}", again.as_input().deserialize().unwrap()), format!("{owned:?}"));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read::<Values>(bytes);
    read::<Node>(bytes);
    read::<String>(bytes);
    read::<(Option<char>, u64)>(bytes);
});
