//! The replicas that one URL names.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use wakeline_core::{Database, Result, Server, health::Guarded};

use crate::{database::SqlDatabase, driver::Login, guard::Replicas, pool::Pool};

pub struct SqlServer {
    pub login: Arc<Login>,
}

#[async_trait]
impl Server for SqlServer {
    fn label(&self) -> String {
        self.login.settings.label()
    }

    fn default_database(&self) -> Option<String> {
        self.login.settings.database.clone()
    }

    async fn databases(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Row {
            name: String,
        }
        let mut connection = Pool::new(self.login.clone(), self.default_database()).get().await?;
        Ok(connection.rows(sql!("databases"), &[]).await?.into_iter().map(|Row { name }| name).collect())
    }

    fn database(&self, name: &str) -> Arc<dyn Database> {
        Arc::new(SqlDatabase::new(self.login.clone(), name))
    }

    fn guarded(&self) -> Option<Arc<dyn Guarded>> {
        Some(Arc::new(Replicas(self.login.clone())))
    }
}
