//! The statements of a session that wait to commit to one table, and whose turn it is.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::execution::TaskContext;
use futures::FutureExt;
use insert_new_delta::log::Table;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep, sleep_until};

use super::member::{Admission, Member, Ticket};
use super::operation::commit_together;
use crate::Result;
use crate::physical::operation::InsertNewOperation;

/// A larger batch neither waits nor holds others up: its own work outweighs the cost of a commit.
const MAX_MEMBER_BYTES: usize = 8 << 20;
const MAX_GROUP_BYTES: usize = 64 << 20;
const MAX_MEMBERS: usize = 4096;
/// After waiting so long for the turn, a statement may take the spare one. So one slow commit, such as that of
/// a batch with thousands of partitions, holds up no other for long, and at most two groups race.
const SPARE_TURN_AFTER: Duration = Duration::from_secs(2);

/// A session's queues, as an extension of its configuration. A queue lives while statements use it.
#[derive(Default)]
pub(crate) struct CommitQueues(Mutex<Vec<Weak<CommitQueue>>>);

pub(in crate::physical) struct CommitQueue {
    table: Arc<Table>,
    /// A quarantine's statements queue apart, since the one that waits for them may hold a turn.
    is_nested: bool,
    turn: Arc<tokio::sync::Mutex<()>>,
    spare_turn: Arc<tokio::sync::Mutex<()>>,
    waiting: Mutex<VecDeque<Member>>,
}

/// The right to commit to a table. It only saves lost races: no guarantee depends on it.
pub(in crate::physical) struct Turn {
    queue: Arc<CommitQueue>,
    _held: OwnedMutexGuard<()>,
}

impl CommitQueues {
    pub(in crate::physical) fn of(context: &TaskContext) -> Arc<Self> {
        context.session_config().get_extension().unwrap_or_default()
    }

    pub(in crate::physical) fn queue(&self, table: &Arc<Table>, is_nested: bool) -> Arc<CommitQueue> {
        let mut queues = self.0.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        let is_wanted =
            |queue: &Arc<CommitQueue>| Arc::ptr_eq(&queue.table, table) && queue.is_nested == is_nested;
        queues.iter().filter_map(Weak::upgrade).find(is_wanted).unwrap_or_else(|| {
            let (turn, spare_turn, waiting) = Default::default();
            let queue =
                Arc::new(CommitQueue { table: Arc::clone(table), is_nested, turn, spare_turn, waiting });
            queues.push(Arc::downgrade(&queue));
            queue
        })
    }
}

impl CommitQueue {
    pub fn is_idle(&self) -> bool {
        self.turn.try_lock().is_ok()
    }

    /// Waits until the statement may commit alone, or a group has committed for it.
    pub async fn enter(self: &Arc<Self>, mut operation: Box<InsertNewOperation>) -> Result<Admission> {
        let bytes = operation.local()?.join.held.bytes_within(MAX_MEMBER_BYTES);
        let Some(bytes) = bytes.filter(|_| operation.insert.can_share_commit()) else {
            return Ok(Admission::Alone { operation, has_waited: false, turn: None });
        };
        let turn_of = |held| Turn { queue: Arc::clone(self), _held: held };
        if let Ok(held) = Arc::clone(&self.turn).try_lock_owned() {
            return Ok(Admission::Alone { operation, has_waited: false, turn: Some(turn_of(held)) });
        }
        let cancellation = operation.execution.cancellation.clone();
        let mut timeout = pin!(sleep(operation.insert.commit_timeout));
        let mut has_timed_out = false;
        let spare_from = Instant::now() + SPARE_TURN_AFTER;
        let (member, mut ticket) = Member::new(operation, bytes, MAX_MEMBERS);
        self.waiting.lock().push_back(member);
        let alone =
            |member: Member, turn| Admission::Alone { operation: member.operation, has_waited: true, turn };
        loop {
            let queued = ticket.until_queued();
            tokio::select! {
                biased;
                reply = ticket.reply() => return reply,
                () = cancellation.cancelled() => {
                    let ended = ticket.withdraw(&cancellation).await;
                    self.remove(&ticket);
                    return ended;
                }
                held = queued.then(|()| self.either_turn(spare_from)) => match <[Member; 1]>::try_from(self.take_group(&ticket)) {
                    Ok([member]) => return Ok(alone(member, Some(turn_of(held)))),
                    // A group has taken it meanwhile.
                    Err(none) if none.is_empty() => {}
                    // In a task of its own, so that it outlives this statement's cancellation.
                    Err(group) => drop(tokio::spawn(commit_together(group, turn_of(held)))),
                },
                // Turns that each wait out a silent store must not add up, so it goes on without one.
                () = &mut timeout, if !has_timed_out => match self.remove(&ticket) {
                    Some(member) => return Ok(alone(member, None)),
                    None => has_timed_out = true,
                },
            }
        }
    }

    async fn either_turn(&self, spare_from: Instant) -> OwnedMutexGuard<()> {
        tokio::select! {
            biased;
            held = Arc::clone(&self.turn).lock_owned() => held,
            held = sleep_until(spare_from).then(|()| Arc::clone(&self.spare_turn).lock_owned()) => held,
        }
    }

    fn remove(&self, ticket: &Ticket) -> Option<Member> {
        let mut waiting = self.waiting.lock();
        let place = waiting.iter().position(|member| member.holds(ticket))?;
        waiting.remove(place)
    }

    /// The ticket's statement and those that can share its commit, in the order of the queue.
    fn take_group(&self, ticket: &Ticket) -> Vec<Member> {
        let mut waiting = self.waiting.lock();
        let Some(own) = waiting.iter().find(|member| member.holds(ticket)) else { return Vec::new() };
        let insert = Arc::clone(&own.operation.insert);
        let mut bytes = own.bytes;
        let mut max_group = own.max_group;
        let mut size = 1;
        let mut group = Vec::new();
        for member in std::mem::take(&mut *waiting) {
            if member.holds(ticket) {
                group.push(member);
            } else if size < max_group.min(member.max_group)
                && bytes + member.bytes <= MAX_GROUP_BYTES
                && member.operation.insert.can_share_commit_with(&insert)
            {
                size += 1;
                bytes += member.bytes;
                max_group = max_group.min(member.max_group);
                group.push(member);
            } else {
                waiting.push_back(member);
            }
        }
        group.iter().for_each(Member::dequeue);
        group
    }
}

impl Turn {
    /// Returns statements to the front of the queue, for a later turn.
    pub(super) fn put_back(&self, members: Vec<Member>) {
        let mut waiting = self.queue.waiting.lock();
        for member in members.into_iter().rev() {
            member.requeue();
            match member.has_left() {
                true => member.fail(crate::Error::Cancelled),
                false => waiting.push_front(member),
            }
        }
    }
}
