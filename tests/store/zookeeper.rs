use std::time::Duration;

use microburst::store::{Lease, Store, StoreError, Transaction, ZooKeeperStore, conformance};

use crate::server::{Server, comes_true};

fn zookeeper() -> Server {
    let mut server = Server::new("zookeeper");
    server.start(&[]);
    server
}

#[test]
#[ignore = "starts ZooKeeper"]
fn conforms() {
    let server = zookeeper();
    for root in ["/", "/some/root/"] {
        conformance::check(|| ZooKeeperStore::new(&server.address(), root).unwrap());
    }

    let store = ZooKeeperStore::new(&server.address(), "/").unwrap();
    assert_eq!(store.get("some/root/reopened").unwrap().unwrap(), b"kept");
    store.commit(&Transaction::new().put("large", vec![1; 999_000])).unwrap();
    let error = store.commit(&Transaction::new().put("large", vec![2; 1 << 20])).unwrap_err();
    assert!(matches!(&error, StoreError::Invalid { key, .. } if key == "large"), "{error}");
}

#[test]
#[ignore = "starts ZooKeeper"]
fn an_outage_longer_than_the_session_is_named_and_survived() {
    let mut server = zookeeper();
    let timeout = Duration::from_secs(1);
    let store = ZooKeeperStore::with_session_timeout(&server.address(), "/", timeout).unwrap();
    assert!(comes_true(|| store.get("owner").is_ok()));
    let lease = Lease::claim(&store, "owner").unwrap();
    let write = Transaction::new().under(&lease).put("key", "value");

    server.stop();
    // These see the connection go, then the session, and then fail to open another.
    for _ in 0..3 {
        let error = store.commit(&write).unwrap_err();
        assert!(matches!(error, StoreError::Unavailable { .. }), "{error}");
        assert!(error.to_string().contains(&server.address()), "{error}");
    }

    server.start(&[]);
    assert!(comes_true(|| store.commit(&write).is_ok()));
    assert_eq!(store.get("key").unwrap().unwrap(), b"value");
}
