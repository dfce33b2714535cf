//! Storm's protocol on sockets. The workspace's `tests/storm` has the tests against Storm itself.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use microburst_transport::wire::DecodeError;
use microburst_transport::wire::storm::Control;
use microburst_transport::{Driver, IContext, PAYLOAD_ALIGN, Protocol, Reason, SendError};

use crate::support::*;

fn storm_host() -> Host {
    Host::with(|config| config.protocol = Protocol::Storm)
}

fn frames(controls: &[Control<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    controls.iter().for_each(|control| control.encode(&mut bytes));
    bytes
}

#[test]
fn early_messages_arrive_aligned_and_in_order() {
    let (mut host, port) = (storm_host(), Port::new());
    let mut client = host.connect(&port);
    let payload = |task: u32| vec![task as u8; [1, 7, 36, 20_000][task as usize % 4]];
    (0..400).for_each(|task| client.send_bytes(task, payload(task).into()).unwrap());
    let mut server = host.bind(&port);
    assert!(client.close(PATIENCE).is_clean());
    for task in 0..400 {
        let message = recv(&mut server);
        assert!(message.task == task && message.payload == payload(task));
        assert!(message.payload.as_ptr().addr().is_multiple_of(PAYLOAD_ALIGN));
    }
    assert_eq!(host.ending(&mut server), Reason::Closed);
}

#[test]
fn a_client_writes_storms_bytes_and_consumes_its_reports() {
    let (mut host, port) = (storm_host(), Port::new());
    let listener = TcpListener::bind(port.address()).unwrap();
    let mut client = host.connect(&port);
    let (mut socket, _) = listener.accept().unwrap();
    // Far more than the sockets hold, so this ends only if the client reads.
    let reports =
        [Control::BackPressure(&[0; 5000]), Control::LoadReport(b"?"), Control::EndOfBatch];
    socket.write_all(&frames(&reports).repeat(3000)).unwrap();
    host.until(|| (client.stats().storm_reports == 6000).then_some(()));
    assert_eq!(client.stats().storm_back_pressure, Some(vec![0; 5000]));

    client.send(7, b"hello storm").unwrap();
    let mut written = [0; 19];
    socket.read_exact(&mut written).unwrap();
    assert_eq!(&written, b"\x00\x07\x00\x00\x00\x0bhello storm\xff\x37");

    drop(socket);
    assert_eq!(host.ending(&mut client), Reason::Disconnected);
    assert_eq!(client.stats().fate_unknown, 1);
    assert_eq!(client.stats().storm_back_pressure, None);
}

#[test]
fn a_client_notices_a_server_that_spoke_and_left_while_it_was_connecting() {
    let (mut host, port) = (
        Host::with(|it| (it.protocol, it.driver) = (Protocol::Storm, Driver::Caller)),
        Port::new(),
    );
    let listener = TcpListener::bind(port.address()).unwrap();
    let mut client = host.connect(&port);
    host.0.drive(Duration::ZERO).unwrap();
    listener.accept().unwrap().0.write_all(&frames(&[Control::LoadReport(b"?")])).unwrap();
    assert_eq!(host.ending(&mut client), Reason::Disconnected);
}

#[test]
fn a_task_that_the_framing_cannot_carry_is_an_error() {
    let (mut host, port) = (storm_host(), Port::new());
    let mut client = host.connect(&port);
    let error = SendError::TaskOutOfRange { task: 32_768, max: 32_767 };
    assert_eq!(client.send(32_768, b""), Err(error));
    client.send(32_767, b"").unwrap();
    assert_eq!(client.close(Duration::ZERO).unsent.len(), 1);
}

#[test]
fn sasl_is_declined_by_name_on_both_sides() {
    let (mut host, ports) = (storm_host(), [Port::new(), Port::new()]);
    let mut server = host.bind(&ports[0]);
    let _asking = ports[0].write(&frames(&[Control::SaslTokenRequest]));
    assert!(
        host.ending(&mut server)
            .to_string()
            .contains("SASL authentication, which is not supported")
    );

    let listener = TcpListener::bind(ports[1].address()).unwrap();
    let mut client = host.connect(&ports[1]);
    let (mut socket, _) = listener.accept().unwrap();
    socket.write_all(&frames(&[Control::SaslToken(b"challenge")])).unwrap();
    assert_eq!(host.ending(&mut client), Reason::SaslUnsupported);
}

#[test]
fn a_server_names_each_bad_stream() {
    let (mut host, port) = (storm_host(), Port::new());
    let mut server = host.bind(&port);
    for (bytes, reason) in [
        (&greeting(1, 1)[..], DecodeError::WrongProtocol.into()),
        (
            b"GET / HTTP/1.1\r\n",
            DecodeError::TooLarge { len: 0x5420_2f20, limit: 128 << 20 }.into(),
        ),
        (b"\x00\x01\xff\xff\xff\xff", DecodeError::Malformed("a negative length").into()),
        (b"\x00\x01\x00\x00\x00\x09cut", Reason::Disconnected),
    ] {
        port.write(bytes);
        assert_eq!(host.ending(&mut server), reason);
    }
    assert_eq!(server.stats().received, 0);
}
