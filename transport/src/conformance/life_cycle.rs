//! Checks of handshakes, events, closing and waking.

use std::thread;
use std::time::Duration;

use super::Factory;
use super::rig::{PATIENCE, Rig, assert_balanced, handshake, pattern, recv};
use crate::{Event, Handshake, Mismatch, Reason, RecvError, Role, SendError};

/// Both sides see a connection come and go, under the id that its messages carry.
pub fn peers_are_announced(factory: Factory<'_>) {
    let mut rig = Rig::new(factory);
    let mut server = rig.context.bind(&handshake(), 0).expect("bind");
    rig.port = server.local_addr().expect("an address").port();
    let mut ids = Vec::new();
    for _ in 0..2 {
        let mut client = rig.connect();
        client.send(0, b"").expect("send");
        let id = recv(&mut server).peer;
        assert!(matches!(server.next_event(), Some(Event::Up { peer, .. }) if peer == id));
        assert!(server.stats().peers.iter().map(|peer| (peer.peer, peer.messages)).eq([(id, 1)]));
        let Event::Up { peer, .. } = rig.event(&mut client) else { panic!("the client is not up") };

        assert!(client.close(PATIENCE).is_clean());
        assert_eq!(client.next_event(), Some(Event::Down { peer, reason: Reason::Closed }));
        assert_eq!(rig.event(&mut server), Event::Down { peer: id, reason: Reason::Closed });
        ids.push(id);
    }
    assert!(ids[0] < ids[1]);
    assert!(server.stats().failures.is_empty());
}

/// Both learn what differed, the client keeps its messages, and other clients carry on.
pub fn a_mismatch_is_refused_on_both_sides(factory: Factory<'_>) {
    let (ours, theirs) = ("a".repeat(300_000), "b".repeat(300_000));
    let expected = handshake().with_property("tasks", "4").with_property("schema", &ours);
    let property =
        |client| Mismatch::Property { name: "schema".into(), server: Some(ours.clone()), client };
    let topology = Mismatch::Topology { server: expected.topology.clone(), client: "other".into() };
    let partial = handshake().with_property("tasks", "4");
    for (offered, mismatch) in [
        (Handshake::new("other"), topology),
        (expected.clone().with_role(Role::Guest), Mismatch::Guest),
        (partial.clone().with_property("schema", &theirs), property(Some(theirs))),
        (partial, property(None)),
    ] {
        let mut rig = Rig::new(factory);
        let (mut server, mut wrong) = (rig.bind_as(&expected), rig.connect_as(&offered));
        wrong.send(0, b"unwanted").expect("send");
        let mismatch = Reason::from(mismatch);
        for side in [&mut server, &mut wrong] {
            let event = rig.event(side);
            assert!(matches!(event, Event::Refused { reason, .. } if reason == mismatch));
            assert!(side.stats().failures[mismatch.name()] > 0);
        }
        let mut right = rig.connect_as(&expected);
        right.send(1, b"wanted").expect("send");
        assert_eq!(recv(&mut server).task, 1);
        assert_eq!(wrong.close(Duration::ZERO).unsent, [(0, "unwanted".into())]);
    }
}

/// And it learns what each client presented.
pub fn an_open_server_admits_anyone(factory: Factory<'_>) {
    let mut rig = Rig::with(factory, |config| {
        config.admit_guests = true;
        config.admit_any_topology = true;
    });
    let guest = Handshake::new("other").with_role(Role::Guest).with_property("schema", "é");
    let (mut server, _client) = (rig.bind(), rig.connect_as(&guest));
    let event = rig.event(&mut server);
    assert!(matches!(event, Event::Up { handshake: Some(presented), .. } if presented == guest));
}

/// It comes up anew, and sends what it has gathered meanwhile and nothing older.
pub fn a_client_returns_to_a_restarted_server(factory: Factory<'_>) {
    let mut rig = Rig::new(factory);
    let mut client = rig.connect();
    for round in 0..3 {
        client.send(round, b"").expect("send");
        let mut server = rig.bind();
        assert_eq!(recv(&mut server).task, round);
        assert!(matches!(rig.event(&mut client), Event::Up { .. }));
        assert!(server.close(Duration::ZERO).is_clean());
        assert!(matches!(rig.event(&mut client), Event::Down { .. }));
    }
    assert_eq!(client.stats().connections, 3);
    assert_balanced(&client);
}

/// Even when it follows the first send at once.
pub fn close_delivers_everything(factory: Factory<'_>) {
    let mut rig = Rig::with(factory, |config| config.recv_buffer_bytes = 8 << 20);
    let (mut server, mut client) = (rig.bind(), rig.connect());
    let payload = pattern(0, 4_000_000);
    client.send(0, &payload).expect("send");
    assert!(client.close(PATIENCE).is_clean());
    assert_eq!(client.send(0, b""), Err(SendError::Closed));
    assert!(recv(&mut server).payload == payload);
}

/// A client's unsent messages, and a server's unreceived ones.
pub fn close_hands_back_what_is_left(factory: Factory<'_>) {
    let mut rig = Rig::new(factory);
    let mut client = rig.connect();
    let left = [(1, "small".into()), (2, pattern(0, 4_000_000).into()), (3, "".into())];
    for (task, payload) in left.clone() {
        client.send_bytes(task, payload).expect("send");
    }
    assert!(client.close(Duration::from_millis(20)).unsent == left);
    assert_eq!((client.stats().dropped.closed, client.stats().queued), (3, 0));

    let (mut server, mut client) = (rig.bind(), rig.connect());
    client.send_batch(&[(1, b""), (2, b""), (3, b"")]).expect("send");
    assert!(client.close(PATIENCE).is_clean());
    assert_eq!(recv(&mut server).task, 1);
    assert!(server.close(Duration::ZERO).unreceived.iter().map(|message| message.task).eq(2..=3));
    assert_eq!(server.recv(), Err(RecvError::Closed));
}

/// It first gets what the context's clients had accepted.
pub fn term_wakes_a_blocked_receiver(factory: Factory<'_>) {
    let mut rig = Rig::with(factory, |config| config.linger = PATIENCE);
    let (mut server, mut client) = (rig.bind(), rig.connect());
    let receiver =
        thread::spawn(move || [server.recv(), server.recv()].map(|got| got.map(|m| m.task)));
    client.send(1, b"").expect("send");
    rig.context.term();
    assert_eq!(receiver.join().expect("the receiver"), [Ok(1), Err(RecvError::Closed)]);
    assert_eq!(client.send(2, b""), Err(SendError::Closed));
    assert!(rig.context.bind(&handshake(), 0).is_err());
}

/// A wake is not lost, whether it comes before the call or during it.
pub fn drive_sleeps_until_there_is_news(factory: Factory<'_>) {
    let mut rig = Rig::new(factory);
    let _server = rig.bind();
    assert!(!rig.context.drive(Duration::ZERO).expect("drive"));
    assert!(!rig.context.drive(Duration::from_millis(5)).expect("drive"));
    rig.context.waker().wake();
    assert!(rig.context.drive(PATIENCE).expect("drive"));

    let waker = rig.context.waker();
    let (go, turns) = std::sync::mpsc::channel();
    let other = thread::spawn(move || turns.iter().for_each(|()| waker.wake_by_ref()));
    for _ in 0..200 {
        go.send(()).expect("the waking thread");
        let asleep = std::time::Instant::now();
        while !rig.context.drive(PATIENCE).expect("drive") {
            assert!(asleep.elapsed() < PATIENCE, "a wake was lost");
        }
    }
    drop(go);
    other.join().expect("the waking thread");
}
