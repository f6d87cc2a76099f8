//! How `CLIENT LIST` and `ACL LOG` describe a connection.

use std::sync::atomic::Ordering::Relaxed;

use crate::state::{Client, ClientAddress, ClientType, Labels, Peer};

/// Formats one line of `CLIENT LIST`. The constant fields describe structures that only Redis has.
/// They are included because client libraries require them.
pub fn client_info_line(client: &Client) -> String {
    let Peer { remote, local, descriptor } = &client.peer;
    let idle = client.idle().as_secs();
    let activity = client.activity.lock().clone();
    let Labels { name, library, library_version } = &*client.labels.lock();
    let flags = [
        (activity.client_type == ClientType::Monitor, 'O'),
        (activity.client_type == ClientType::Replica, 'S'),
        (activity.client_type == ClientType::Subscriber, 'P'),
        (activity.queued.is_some(), 'x'),
        (activity.client_type == ClientType::Blocked, 'b'),
        (matches!(local, ClientAddress::Unix(_)), 'U'),
        (activity.reads_from_replica, 'r'),
        (client.no_evict.load(Relaxed), 'e'),
        (activity.no_touch, 'T'),
    ];
    let flags: String =
        flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
    format!(
        "id={} addr={remote} laddr={local} fd={descriptor} name={name} age={} idle={idle} flags={} db={} sub={} psub=0 ssub=0 \
         multi={} watch={} qbuf={} qbuf-free=0 argv-mem=0 obl=0 oll=0 omem={} tot-mem={} events=r cmd={} user={} \
         redir=-1 resp={} lib-name={library} lib-ver={library_version} tot-net-in={} tot-net-out={} tot-cmds={} \
         io-thread={}\n",
        client.id,
        client.connected.elapsed().as_secs(),
        if flags.is_empty() { "N" } else { &flags },
        activity.db,
        activity.subscriptions,
        activity.queued.map_or(-1, |queued| queued as i64),
        activity.watched,
        activity.pending_bytes.input,
        activity.pending_bytes.replies,
        client.memory(),
        activity.last_command.unwrap_or("NULL"),
        client.username.lock(),
        activity.protocol as u8,
        activity.traffic.bytes_in,
        activity.traffic.bytes_out,
        activity.traffic.commands,
        client.io_thread.load(Relaxed),
    )
}
