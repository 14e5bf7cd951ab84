//! Several statements as one operation of the Delta transaction.
//!
//! A statement that breaks a rule or is cancelled leaves the group, and the rest are classified again
//! without it. An error of the shared work that may come from one statement's rows, such as a partition
//! that cannot be named, sends all back to the queue to form groups of half the size.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::join_all;
use futures::{StreamExt, stream};
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::rows::{RowSet, coalesced, numbered};
use insert_new_delta::actions::Add;
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::Identity;
use insert_new_delta::transaction::{Changes, CommitOutcome, Operation};
use insert_new_delta::write::Staging;
use itertools::Itertools;

use super::member::Member;
use super::queue::Turn;
use crate::join::{Claims, SharedJoin};
use crate::physical::anti_join::unlisted_scans;
use crate::physical::execution::Execution;
use crate::physical::local::open_index;
use crate::physical::operation::{changes, is_past};
use crate::physical::report::{SharedCommit, reads_too_much};
use crate::{Error, NoticeKind, Result};

/// The members' batches are merged to about this size before they are encoded.
const WRITTEN_BATCH_BYTES: usize = 512 << 10;

struct GroupOperation {
    execution: Execution,
    turn: Turn,
    staging: Arc<Staging>,
    /// In the order in which they count as having run.
    members: Vec<Participant>,
    /// `None` until the first check.
    join: Option<SharedJoin>,
    files: Vec<(Add, u64)>,
    /// What `files` hold. `None` if they must be written again.
    staged: Option<Contents>,
    /// Whether a commit has been sent that may have landed.
    is_in_doubt: bool,
}

struct Participant {
    member: Member,
    /// Which batch of the shared join is its own.
    place: usize,
    exit: Option<Exit>,
}

/// Why a statement leaves its group.
enum Exit {
    Failed(Error),
    /// It needs a later commit.
    Deferred,
}

#[derive(PartialEq)]
struct Contents {
    identities: Vec<Identity>,
    /// The rows of each batch that has some.
    rows: Vec<(usize, RowSet)>,
}

/// Gives each of `members` its reply, or returns it to the queue.
pub(super) async fn commit_together(members: Vec<Member>, turn: Turn) {
    let Some(first) = members.first().map(|first| &first.operation) else { return };
    let insert = Arc::clone(&first.insert);
    let execution = Execution {
        context: Arc::clone(&first.execution.context),
        budget: first.execution.budget.shared_by(members.len()),
        cancellation: Cancellation::default(),
        metrics: ExecutionPlanMetricsSet::new(),
    };
    let cancel_on_drop = Arc::new(execution.cancellation.drop_guard());
    members.iter().for_each(|member| member.keep_alive(&cancel_on_drop));
    drop(cancel_on_drop);

    let latest = match execution.cancellation.guard(insert.latest()).await {
        Ok(latest) => latest,
        Err(error) => return members.into_iter().for_each(|member| member.fail(error.clone())),
    };
    let notices = Notices::default();
    let transaction = execution.begin(&insert, Some(&latest), &notices);
    let members = members.into_iter().map(|member| Participant { member, place: 0, exit: None }).collect();
    let mut group = GroupOperation {
        staging: Arc::clone(&transaction.staging),
        join: None,
        files: Vec::new(),
        staged: None,
        is_in_doubt: false,
        execution,
        turn,
        members,
    };
    let result = match transaction.stage(group.first_check(&latest)).await {
        Ok(()) => transaction.commit(&mut group).await,
        Err(error) => Err(error),
    };
    join_all(group.members.iter_mut().map(|participant| participant.member.operation.set_aside.finish()))
        .await;
    match result {
        Ok(outcome) => group.succeed(outcome, &notices).await,
        Err(error) => group.fail(&error),
    }
}

#[async_trait]
impl Operation for GroupOperation {
    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.join.as_ref()?.checked.clone()
    }

    async fn prepare(&mut self) -> Result<Option<Changes>> {
        self.classify().await?;
        while self.ready_members().await? {
            self.classify().await?;
        }
        let counts =
            self.members.iter().map(|participant| participant.member.operation.counts()).collect_vec();
        if counts.iter().all(|counts| counts.inserted == 0) {
            return Ok(None);
        }
        self.write_files().await?;
        let insert = &self.members[0].member.operation.insert;
        let scanned = self.join.as_ref().map_or(0, |join| join.scanned().files);
        changes(insert, self.files.clone(), &counts, scanned).map(Some)
    }

    async fn rebase(&mut self, latest: &Arc<Snapshot>, vanished: Vec<String>) -> Result<bool> {
        self.staged.take_if(|_| !vanished.is_empty());
        self.resolve_again(latest).await?;
        let Some(join) = &mut self.join else { return Ok(false) };
        let files_before = join.scanned().files;
        if join.checked.as_ref().is_none_or(|checked| !Arc::ptr_eq(checked, latest)) {
            join.advance(latest).await?;
        }
        let is_past_latest = is_past(join.checked.as_ref(), latest);
        let has_read = files_before != join.scanned().files;
        self.classify().await?;
        let contents = Some(self.contents()?);
        Ok(is_past_latest || has_read || self.staged != contents)
    }

    fn is_idempotent(&self) -> bool {
        true
    }

    fn may_publish(&mut self, version: u64) -> bool {
        let are_all_here = self.members.iter().all(|participant| participant.member.pin(version));
        if are_all_here {
            self.is_in_doubt = true;
        } else if !self.is_in_doubt {
            self.nothing_landed();
        }
        are_all_here
    }

    fn nothing_landed(&mut self) {
        self.is_in_doubt = false;
        self.members.iter().for_each(|participant| participant.member.unpin());
    }
}

impl GroupOperation {
    async fn first_check(&mut self, latest: &Arc<Snapshot>) -> Result<()> {
        for participant in &mut self.members {
            participant.member.operation.restart(&self.staging)?;
        }
        self.resolve_again(latest).await?;
        let Some(first) = self.members.first() else { return Ok(()) };
        let insert = Arc::clone(&first.member.operation.insert);
        let mut batches = Vec::new();
        for (place, participant) in self.members.iter_mut().enumerate() {
            participant.place = place;
            batches.push(&participant.member.operation.local()?.join);
        }
        let Execution { context, budget, .. } = &self.execution;
        let index = open_index(&insert, latest, context, budget).await;
        let scans = unlisted_scans(&insert, context.session_config());
        self.join
            .insert(SharedJoin::new(&insert, &batches, scans, index, budget).await?)
            .advance(latest)
            .await
    }

    /// Follows a change of the table's metadata. A statement that no longer fits the group is deferred.
    async fn resolve_again(&mut self, latest: &Arc<Snapshot>) -> Result<()> {
        let follow = async |participant: &mut Participant| {
            let operation = &mut participant.member.operation;
            let before = Arc::clone(&operation.insert);
            participant.exit = match operation.resolve_again(latest).await {
                Err(error) => Some(Exit::Failed(error)),
                Ok(_) if Arc::ptr_eq(&before, &operation.insert) => None,
                Ok(rejoined) => {
                    (rejoined || !operation.insert.can_share_commit_with(&before)).then_some(Exit::Deferred)
                }
            };
        };
        join_all(self.members.iter_mut().map(follow)).await;
        self.dismiss().map(drop)
    }

    /// Classifies each statement's rows, as if those before it had committed.
    async fn classify(&mut self) -> Result<()> {
        let Some(join) = &self.join else { return Ok(()) };
        let mut claims = join.no_claims();
        for participant in &mut self.members {
            participant.exit = participant
                .classify(join, &mut claims)
                .await
                .unwrap_or_else(|error| Some(Exit::Failed(error)));
        }
        self.dismiss().map(drop)
    }

    /// Does what each statement must do before the commit. True if one failed, which frees its keys for others.
    async fn ready_members(&mut self) -> Result<bool> {
        let mut earlier_rows = 0;
        let ready = self.members.iter_mut().map(|participant| {
            let operation = &mut participant.member.operation;
            let earlier = earlier_rows;
            earlier_rows += operation.write.counts().inserted;
            let exit = &mut participant.exit;
            async move {
                let ready = async {
                    operation.refuse_too_many()?;
                    operation.number_after(earlier).await?;
                    operation.store_rejected().await?;
                    operation.try_returning().await
                };
                *exit = ready.await.err().map(Exit::Failed);
            }
        });
        join_all(ready.collect_vec()).await;
        self.dismiss()
    }

    /// Takes out the statements that have an exit. True if there were any.
    fn dismiss(&mut self) -> Result<bool> {
        // Their rows may have landed, so none can be told otherwise. The transaction reports the doubt.
        let is_waited_for = |participant: &&Participant| !participant.member.has_left();
        match self.members.iter().filter(is_waited_for).find_map(|participant| participant.exit.as_ref()) {
            Some(Exit::Failed(error)) if self.is_in_doubt => return Err(error.clone()),
            Some(Exit::Deferred) if self.is_in_doubt => {
                return Err(self.staging.table.changed("its statements can no longer share a commit", None));
            }
            _ => {}
        }
        let before = self.members.len();
        let mut deferred = Vec::new();
        for Participant { member, exit, .. } in
            self.members.extract_if(.., |participant| participant.exit.is_some())
        {
            match exit {
                Some(Exit::Failed(error)) => member.fail(error),
                _ => deferred.push(member),
            }
        }
        self.turn.put_back(deferred);
        Ok(self.members.len() < before)
    }

    fn contents(&mut self) -> Result<Contents> {
        let first = self.members.first().map(|first| &first.member.operation.insert.conformer.spec);
        let identities = first.map(|spec| spec.identities.clone()).unwrap_or_default();
        let mut rows = Vec::new();
        for Participant { member, place, .. } in &mut self.members {
            let inserted = &member.operation.local()?.join.classification.inserted;
            rows.extend((!inserted.is_empty()).then(|| (*place, inserted.clone())));
        }
        Ok(Contents { identities, rows })
    }

    /// Writes all new rows, unless the staged files hold just those. A group is too small to be worth patching.
    async fn write_files(&mut self) -> Result<()> {
        let contents = Some(self.contents()?);
        if self.staged == contents {
            return Ok(());
        }
        let insert = &self.members[0].member.operation.insert;
        let rows = self
            .members
            .iter()
            .map(|participant| participant.member.operation.write.new_rows())
            .collect_vec();
        let rows = coalesced(stream::iter(rows).flatten().boxed(), WRITTEN_BATCH_BYTES);
        let writer = insert.writer(&self.staging, &self.execution.budget.files)?;
        let written = writer.write(numbered(rows, insert.metadata.columns.len())).await?;
        self.files = written.into_iter().map(|file| (file.add, file.rows.len())).collect();
        self.staged = contents;
        Ok(())
    }

    async fn succeed(mut self, CommitOutcome { version, attempts }: CommitOutcome, notices: &Notices) {
        let (Some(join), Some(first)) = (&mut self.join, self.members.first()) else { return };
        join.release_keys();
        // If the metadata changed under us, the table's files could be misread with our types.
        if let Some(checked) = &join.checked
            && first.member.operation.insert.has_same_metadata(Some(checked))
        {
            let added = self.files.iter().filter(|_| version.is_some()).map(|(add, _)| add).collect_vec();
            join.index.update_after_commit(checked, &added, &self.execution.cancellation).await;
        }
        join.index.take_warnings().into_iter().for_each(|warning| notices.warn(NoticeKind::Index, warning));

        let index_would_help =
            !join.index.exists() && reads_too_much(join.scanned(), join.checked.as_ref(), join.rows());
        let statements = self.members.len();
        // The last to be told keeps the turn through its upkeep.
        let mut turn = Some(self.turn);
        for (number, Participant { member, .. }) in (1..).zip(self.members) {
            member.operation.notices.extend(notices.to_vec());
            let runs_upkeep = number == statements;
            let share = SharedCommit { version, attempts, statements, index_would_help, runs_upkeep };
            member.succeed(share, turn.take_if(|_| runs_upkeep));
        }
    }

    fn fail(self, error: &Error) {
        let mut members = self.members.into_iter().map(|participant| participant.member).collect_vec();
        // An outage or an unknown outcome is the same for all, whatever their rows.
        if error.is_transient() || members.len() == 1 {
            return members.into_iter().for_each(|member| member.fail(error.clone()));
        }
        let half = members.len().div_ceil(2);
        members.iter_mut().for_each(|member| member.max_group = half);
        self.turn.put_back(members);
    }
}

impl Participant {
    async fn classify(&mut self, join: &SharedJoin, claims: &mut Claims) -> Result<Option<Exit>> {
        if self.member.has_left() {
            return Err(Error::Cancelled);
        }
        let operation = &mut self.member.operation;
        let own = &mut operation.local()?.join;
        let before = std::mem::take(&mut own.classification.inserted);
        let is_ready = join.classify(self.place, own, claims).await?;
        // It gains rows if an earlier statement has left.
        let has_gained = !own.classification.inserted.is_subset(&before);
        operation.has_tried_returning &= !has_gained;
        Ok((!is_ready).then_some(Exit::Deferred))
    }
}
