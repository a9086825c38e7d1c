//! What commands ask of a pipeline. Requests lie in a document beside the checkpoint, so they need no
//! lease, and wait there until the copy that holds it has carried them out.

use serde::{Deserialize, Serialize};
use wakeline_core::{Error, Result, TableName};

use super::{Progress, Store, load, to_stored};
use crate::Moment;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    /// Of these tables, or of all.
    Resync(Option<Vec<TableName>>),
    Rewind(Moment),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Request {
    id: String,
    action: Action,
}

pub(crate) struct Requests {
    key: String,
    list: Vec<Request>,
    version: Option<String>,
}

impl Requests {
    pub async fn load(store: &dyn Store, pipeline: &str) -> Result<Self> {
        let key = format!("{pipeline}.requests");
        let (list, version) = load(store, &key).await?;
        Ok(Self { key, list, version })
    }

    pub async fn add(store: &dyn Store, pipeline: &str, action: Action) -> Result<()> {
        let request = Request { id: crate::unique_id(), action };
        for _ in 0..10 {
            let mut requests = Self::load(store, pipeline).await?;
            if requests.ids().contains(&request.id) {
                return Ok(());
            }
            requests.list.push(request.clone());
            if requests.save(store).await? {
                return Ok(());
            }
        }
        Err(Error::transient("other requests keep coming first"))
    }

    async fn save(&self, store: &dyn Store) -> Result<bool> {
        Ok(store.swap(&self.key, self.version.as_deref(), to_stored(&self.list).into()).await?.is_some())
    }

    pub fn ids(&self) -> Vec<String> {
        self.list.iter().map(|request| request.id.clone()).collect()
    }

    pub fn pending(&self, progress: &Progress) -> Vec<Action> {
        let pending = self.list.iter().filter(|request| !progress.requests.contains(&request.id));
        pending.map(|request| request.action.clone()).collect()
    }

    /// Empties the list, unless it has grown meanwhile. The checkpoint must name its requests by now.
    pub async fn clear(mut self, store: &dyn Store) -> Result<()> {
        if !std::mem::take(&mut self.list).is_empty() {
            self.save(store).await?;
        }
        Ok(())
    }
}
