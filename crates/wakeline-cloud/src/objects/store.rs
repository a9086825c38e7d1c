//! Checkpoints as objects, replaced under their ETags.

use async_trait::async_trait;
use object_store::{Error as Failure, ObjectStoreExt, PutMode, UpdateVersion};
use wakeline_core::{Error, Result};
use wakeline_relay::checkpoint::{Document, Store};

use super::Bucket;

impl Bucket {
    fn version(&self, e_tag: Option<String>) -> Result<String> {
        e_tag.ok_or_else(|| Error::failed(format!("{} sent no ETag", self.address)))
    }
}

#[async_trait]
impl Store for Bucket {
    async fn load(&self, key: &str) -> Result<Option<Document>> {
        match self.objects.get(&self.path(&format!("{key}.json"))).await {
            Ok(found) => {
                let version = self.version(found.meta.e_tag.clone())?;
                Ok(Some(Document { body: found.bytes().await.map_err(|error| self.error(&error))?.into(), version }))
            }
            Err(Failure::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.error(&error)),
        }
    }

    async fn swap(&self, key: &str, expected: Option<&str>, body: Vec<u8>) -> Result<Option<String>> {
        let path = self.path(&format!("{key}.json"));
        let mode = expected.map_or(PutMode::Create, |version| {
            PutMode::Update(UpdateVersion { e_tag: Some(version.to_owned()), version: None })
        });
        match self.objects.put_opts(&path, body.into(), mode.into()).await {
            Ok(put) => self.version(put.e_tag).map(Some),
            Err(Failure::AlreadyExists { .. } | Failure::Precondition { .. }) => Ok(None),
            Err(Failure::NotFound { .. }) if expected.is_some() => Ok(None),
            Err(error) => Err(self.error(&error)),
        }
    }
}
