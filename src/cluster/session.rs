//! What the client, the scheduler and the executors must agree on.
//!
//! A plan travels between them with only the names of its functions and the URLs of its files. So each
//! process registers the same functions, and makes its own object stores from its own credentials.

use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::utils::default_session_builder;
use datafusion::error::Result;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use object_store::ObjectStore;
use url::Url;

use super::codec::Codec;
use super::joins::ProbeInOneTask;
use super::scan_codec::ScanCodec;
use super::tasks;
use crate::model::budget::MemoryBudget;
use crate::query;
use crate::storage::Location;

/// Makes the store for a URL from this process's own environment.
#[derive(Debug, Default)]
struct Stores(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for Stores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Ok(store) = self.0.get_store(url) {
            return Ok(store);
        }
        let store = Location::try_from(url.to_string())?.store();
        self.0.register_store(url, store.clone());
        Ok(store)
    }
}

pub fn runtime() -> Result<Arc<RuntimeEnv>> {
    RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(Stores::default())).build_arc()
}

fn register_functions(state: &mut SessionState, task_budget: MemoryBudget) -> Result<()> {
    state.register_udf(Arc::new(tasks::function(task_budget)))?;
    query::register_functions(state)
}

/// The functions of an executor.
pub fn function_registry(task_budget: MemoryBudget) -> Result<BallistaFunctionRegistry> {
    let mut state = SessionStateBuilder::new_with_default_features().build();
    register_functions(&mut state, task_budget)?;
    Ok(BallistaFunctionRegistry::from(&state))
}

pub fn with_codec(settings: SessionConfig) -> SessionConfig {
    settings
        .upgrade_for_ballista()
        .with_ballista_logical_extension_codec(Arc::new(Codec::default()))
        .with_ballista_physical_extension_codec(Arc::new(ScanCodec::default()))
}

/// A session that plans jobs. It runs no task, and so needs no memory for one.
pub fn state(settings: SessionConfig) -> Result<SessionState> {
    let mut state = SessionStateBuilder::new_from_existing(default_session_builder(settings)?)
        .with_physical_optimizer_rule(Arc::new(ProbeInOneTask))
        .with_runtime_env(runtime()?)
        .build();
    register_functions(&mut state, MemoryBudget { memory: 0 })?;
    Ok(state)
}
