//! The files behind one path, each with the result of its first pass.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::execution::SessionState;
use datafusion_insert_new::Result;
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
}

#[derive(Debug, Clone)]
pub struct FileSet {
    origin: Origin,
    pub format: Format,
    pub options: Arc<Options>,
    pub profiles: Arc<[FileProfile]>,
}

impl FileSet {
    pub async fn open(
        state: &SessionState,
        origin: Origin,
        format: Format,
        options: Options,
    ) -> Result<Self> {
        let inputs = match &origin {
            Origin::Listed(listing) => Input::all_listed(listing),
            Origin::One(input) => vec![Input::clone(input)],
        };
        let options = Arc::new(options);
        let profiles = profile_all(state, inputs, format, &options).await?;
        Ok(Self { origin, format, options, profiles })
    }

    pub fn path(&self) -> &str {
        match &self.origin {
            Origin::Listed(listing) => &listing.path,
            Origin::One(input) => &input.name,
        }
    }

    /// Profiles the files again if the listing has changed, as it can between two uses of a view.
    pub async fn current_profiles(&self, session: &dyn Session) -> Result<Arc<[FileProfile]>> {
        if let Origin::Listed(listing) = &self.origin {
            let now = listing.again().await?;
            if now.files != listing.files {
                return profile_locally(
                    Input::all_listed(&now),
                    self.format,
                    &self.options,
                    session.runtime_env(),
                )
                .await;
            }
        }
        Ok(Arc::clone(&self.profiles))
    }
}
