//! Makes a change of a user take effect on that user's connections.

use super::rights::may_stream;
use super::session::Session;
use crate::state::ServerState;

/// Call before each batch, and whenever the connection is woken. A transaction or a script that has
/// begun keeps its rights, so that another client's change cannot stop it halfway.
#[inline]
pub fn refresh_user(state: &ServerState, session: &mut Session) {
    if !state.users.is_current(&session.login) {
        renew(state, session);
    }
}

/// Closes the connection if its user is gone, or may no longer have what the connection receives
/// without asking.
#[cold]
fn renew(state: &ServerState, session: &mut Session) {
    let exists = state.users.renew(&mut session.login);
    let user = session.user();
    let may_stay = exists
        && session.subscriptions.names().iter().all(|channel| user.may_use_channel(channel))
        && (!session.is_monitor || may_stream(user, "monitor"))
        && session.feed_command.is_none_or(|command| may_stream(user, command));
    session.close_after_replies |= !may_stay;
}
