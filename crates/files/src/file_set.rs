//! The files behind one path, each with the result of its first pass.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::execution::SessionState;
use datafusion_insert_new::source_files::SourceFiles;
use datafusion_insert_new::{Error, Result};
use insert_new_listing::Listing;

use crate::format::Format;
use crate::input::Input;
use crate::options::Options;
use crate::profile::{FileProfile, profile_locally};
use crate::workers::profile_all;

#[derive(Debug, Clone)]
pub enum Origin {
    Listed(Box<Listing>),
    /// A single input that cannot be listed, such as a pipe.
    One(Box<Input>),
    /// The records that an open pipe has given in this round of `--every`.
    Round(Box<Input>),
    /// The files that `new_files` chose from a path. Its ledger will claim just these.
    New(String, Arc<[Input]>),
}

#[derive(Debug, Clone)]
pub struct FileSet {
    origin: Origin,
    pub format: Format,
    pub options: Arc<Options>,
    pub profiles: Vec<Arc<FileProfile>>,
    /// The `INSERT NEW` that reads them. `None` if they cannot be set aside for later, as a pipe cannot.
    load: Option<Arc<SourceFiles>>,
}

impl FileSet {
    pub async fn open(
        state: &SessionState,
        origin: Origin,
        format: Format,
        options: Options,
        load: Option<&Arc<SourceFiles>>,
    ) -> Result<Self> {
        let inputs = match &origin {
            Origin::Listed(listing) => Input::all_listed(listing),
            Origin::One(input) | Origin::Round(input) => vec![Input::clone(input)],
            Origin::New(_, inputs) => inputs.to_vec(),
        };
        let load = load.cloned();
        let keeps_going = load.as_ref().is_some_and(|load| load.quarantines_files());
        let may_use_workers = options.may_use_workers || load.is_some();
        let options = Arc::new(Options { keeps_going, may_use_workers, ..options });
        let profiles = profile_all(state, inputs, format, &options).await?;
        let files = Self { origin, format, options, profiles: Vec::new(), load };
        Ok(Self { profiles: files.sound(profiles), ..files })
    }

    pub fn path(&self) -> &str {
        match &self.origin {
            Origin::Listed(listing) => &listing.path,
            Origin::One(input) | Origin::Round(input) => &input.name,
            Origin::New(path, _) => path,
        }
    }

    pub fn is_new_files(&self) -> bool {
        matches!(self.origin, Origin::New(..))
    }

    pub fn is_round(&self) -> bool {
        matches!(self.origin, Origin::Round(_))
    }

    pub fn has_columns(&self) -> bool {
        self.profiles.iter().any(|profile| !profile.is_empty)
    }

    /// Whether the file that `error` is about has been set aside, so that the others can be read without it.
    pub fn set_aside(&self, error: &Error) -> bool {
        self.load.as_ref().is_some_and(|load| load.set_aside(error))
    }

    /// These files, none of which may be set aside.
    pub async fn strict(&self, state: &SessionState) -> Result<Self> {
        if self.load.is_none() {
            return Ok(self.clone());
        }
        Self::open(state, self.origin.clone(), self.format, Options::clone(&self.options), None).await
    }

    /// These files, without those that have been set aside since.
    pub fn remaining(&self) -> Self {
        Self { profiles: self.sound(self.profiles.clone()), ..self.clone() }
    }

    /// Profiles the files again if the listing has changed, as it can between two uses of a view.
    pub async fn current_profiles(&self, session: &dyn Session) -> Result<Vec<Arc<FileProfile>>> {
        if let Origin::Listed(listing) = &self.origin {
            let now = listing.again().await?;
            if now.files != listing.files {
                let inputs = Input::all_listed(&now);
                return Ok(self.sound(
                    profile_locally(inputs, self.format, &self.options, session.runtime_env()).await?,
                ));
            }
        }
        Ok(self.sound(self.profiles.clone()))
    }

    /// Sets aside the files with a fault, and gives those that are not set aside.
    fn sound(&self, mut profiles: Vec<Arc<FileProfile>>) -> Vec<Arc<FileProfile>> {
        let Some(load) = self.load.as_ref().filter(|load| load.quarantines_files()) else { return profiles };
        for profile in &profiles {
            if let Some((line, problem)) = profile.fault.clone() {
                load.set_aside(&Error::invalid_file(&profile.input.name, line, problem));
            }
        }
        profiles.retain(|profile| !load.is_set_aside(&profile.input.name));
        profiles
    }
}
