//! `insert-new serve` on a warehouse in a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::Store;
use super::proxy::{Relay, proxy};

on_each_store!(an_outage_is_a_503_after_which_the_resend_succeeds);

fn an_outage_is_a_503_after_which_the_resend_succeeds(store: Store) {
    store
        .sandbox()
        .query(&format!("CREATE TABLE {} (id BIGINT PRIMARY KEY) USING DELTA", store.url("lake/t")));
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = Arc::clone(&is_down);
    let address =
        proxy(&store.address, move |_| if switch.load(SeqCst) { Relay::Never } else { Relay::Faithfully });
    let sandbox = store.at(&address).sandbox().with_server_token();
    let server = sandbox.serve(&["--warehouse", store.url("lake").trim_matches('\''), "--timeout", "8s"]);
    // Before the server has seen the table, and after.
    for id in [1, 2] {
        let row = format!("{{\"id\": {id}}}");
        is_down.store(true, SeqCst);
        let reply = server.client.load(&row);
        assert!(reply.status == 503 && reply.head.contains("retry-after: "), "{reply:?}");
        store.assert_no_secret_in(&reply.text);
        assert_eq!(server.client.get("/health").status, 200);
        is_down.store(false, SeqCst);
        assert_eq!(server.client.load(&row).counts(), [1, 0]);
    }
    store.sandbox().assert_keys(&store.url("lake/t"), 2);
}
