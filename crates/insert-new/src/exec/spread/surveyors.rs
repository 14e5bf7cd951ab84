//! Lets the readers of text have their first pass over the files done by workers.

use datafusion::execution::{SessionState, TaskContext};
use futures::TryStreamExt;
use futures::stream::FuturesOrdered;

use super::crew::Crew;
use super::protocol::Order;
use super::{Blob, Spreading};
use crate::Result;
use crate::delta::ShareScans;

/// The workers of an `INSERT NEW` that is being planned.
pub struct Surveyors(Spreading, TaskContext);

impl Surveyors {
    /// `None` if files of so many `bytes` are to be looked through here.
    pub fn of(state: &SessionState, bytes: u64) -> Result<Option<Self>> {
        if state.config().get_extension::<ShareScans>().is_none() {
            return Ok(None);
        }
        let spreading = Spreading::of(state.config())?.filter(|spreading| spreading.pays(bytes, 0));
        Ok(spreading.map(|spreading| Self(spreading, state.into())))
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.addresses().len()
    }

    /// Gives each its `work` for [`FileReaders::survey`](crate::hooks::FileReaders::survey).
    pub async fn survey(&self, work: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let crew = &Crew::connect(&self.0, &self.1).await?;
        let ask = |(worker, work)| async move {
            crew.ask::<Blob>(worker, &Order::Survey(Blob(work)), None).await.map(|findings| findings.0)
        };
        // In order, so that the first bad file is the one reported.
        FuturesOrdered::from_iter(work.into_iter().enumerate().map(ask)).try_collect().await
    }
}
