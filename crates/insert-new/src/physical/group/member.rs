//! A statement whose rows have been handed to the queue, and the task that waits for its result.
//!
//! The statement may withdraw at any time, except while a commit with its rows is in flight. Its task and
//! its group settle which came first through its [`MemberState`].

use std::sync::Arc;

use insert_new_common::cancellation::Cancellation;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::DropGuard;

use super::queue::Turn;
use crate::physical::operation::InsertNewOperation;
use crate::physical::report::SharedCommit;
use crate::{Error, Result};

/// How a statement goes on after the queue. It keeps the `turn` until it has finished.
pub(in crate::physical) enum Admission {
    /// It is to run a transaction of its own.
    Alone { operation: Box<InsertNewOperation>, has_waited: bool, turn: Option<Turn> },
    /// Its group's transaction has succeeded.
    Shared { operation: Box<InsertNewOperation>, share: SharedCommit, turn: Option<Turn> },
}

#[derive(Default)]
struct MemberState {
    has_left: bool,
    is_dequeued: bool,
    /// The version that has been sent with its rows, and may have landed.
    sent: Option<u64>,
    /// Its group's transaction is cancelled once no member holds this.
    group: Option<Arc<DropGuard>>,
}

/// The side that the queue or a group holds.
pub(super) struct Member {
    pub operation: Box<InsertNewOperation>,
    pub bytes: usize,
    /// The most statements that its group may have.
    pub max_group: usize,
    state: watch::Sender<MemberState>,
    reply: oneshot::Sender<Result<Admission>>,
}

/// The side that the statement's task holds.
pub(super) struct Ticket {
    table: String,
    state: watch::Sender<MemberState>,
    reply: oneshot::Receiver<Result<Admission>>,
}

impl Member {
    pub fn new(operation: Box<InsertNewOperation>, bytes: usize, max_group: usize) -> (Self, Ticket) {
        let state = watch::Sender::new(MemberState::default());
        let (reply, replied) = oneshot::channel();
        let ticket =
            Ticket { table: operation.insert.table.to_string(), state: state.clone(), reply: replied };
        (Self { operation, bytes, max_group, state, reply }, ticket)
    }

    pub fn holds(&self, ticket: &Ticket) -> bool {
        self.state.same_channel(&ticket.state)
    }

    pub fn has_left(&self) -> bool {
        self.state.borrow().has_left || self.reply.is_closed()
    }

    pub fn dequeue(&self) {
        self.state.send_modify(|state| state.is_dequeued = true);
    }

    pub fn requeue(&self) {
        self.state
            .send_modify(|state| *state = MemberState { has_left: state.has_left, ..MemberState::default() });
    }

    /// Keeps its group's transaction from being cancelled, for as long as this statement waits for it.
    pub fn keep_alive(&self, group: &Arc<DropGuard>) {
        self.state.send_modify(|state| state.group = (!state.has_left).then(|| Arc::clone(group)));
    }

    /// Keeps it from withdrawing while `version` is in flight. False if it has withdrawn already.
    pub fn pin(&self, version: u64) -> bool {
        self.state.send_if_modified(|state| {
            state.sent = Some(version).filter(|_| !state.has_left);
            !state.has_left
        })
    }

    pub fn unpin(&self) {
        self.state.send_modify(|state| state.sent = None);
    }

    pub fn succeed(self, share: SharedCommit, turn: Option<Turn>) {
        drop(self.reply.send(Ok(Admission::Shared { operation: self.operation, share, turn })));
    }

    pub fn fail(self, error: Error) {
        drop(self.reply.send(Err(error)));
    }
}

impl Ticket {
    /// Completes once the statement is in the queue, and not in a group.
    pub fn until_queued(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.subscribe();
        async move { drop(state.wait_for(|state| !state.is_dequeued).await) }
    }

    pub async fn reply(&mut self) -> Result<Admission> {
        match (&mut self.reply).await {
            Ok(reply) => reply,
            Err(_) => {
                let stopped = Error::internal("the task that commits for several statements stopped");
                Err(self.leave(&stopped.to_string()).unwrap_or(stopped))
            }
        }
    }

    /// Withdraws a statement that has been cancelled. If its commit is in flight, this first waits a little
    /// to learn how that ends, as a lone statement does.
    pub async fn withdraw(&mut self, cancellation: &Cancellation) -> Result<Admission> {
        let state = self.state.clone();
        let mut changes = state.subscribe();
        let withdrawn = async {
            while !state.send_if_modified(MemberState::try_leave) {
                drop(changes.changed().await);
            }
        };
        let ended = cancellation.with_grace(async {
            tokio::select! {
                biased;
                reply = self.reply() => reply,
                () = withdrawn => Err(Error::Cancelled),
            }
        });
        ended.await.unwrap_or_else(|| {
            Err(self
                .leave("the statement was cancelled, and the store gave no answer")
                .unwrap_or(Error::Cancelled))
        })
    }

    /// Stops waiting. Gives the error to report if a commit with its rows may have landed.
    fn leave(&self, cause: &str) -> Option<Error> {
        let before = self.state.send_replace(MemberState { has_left: true, ..MemberState::default() });
        before.sent.map(|version| Error::outcome_unknown(self.table.clone(), version, cause.to_owned(), true))
    }
}

impl MemberState {
    fn try_leave(&mut self) -> bool {
        if self.sent.is_none() {
            *self = Self { has_left: true, ..Self::default() };
        }
        self.has_left
    }
}
