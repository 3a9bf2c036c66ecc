//! Starts Ballista's scheduler or one of its executors, each of which runs until it is stopped.
//!
//! The scheduler divides a client's plan into stages and tasks, and the executors ask it for tasks to run.
//! Both get our functions and codec, and short timeouts, so that a lost executor is soon noticed.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::error::BallistaError;
use ballista_core::extension::SessionConfigExt;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::{BallistaCluster, ClusterState};
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use datafusion::prelude::SessionConfig;

use super::codec::Codec;
use super::jobs::WithoutRollbacks;
use super::scan_codec::ScanCodec;
use super::{Cluster, session};
use crate::error::{Error, Result};
use crate::model::budget::MemoryBudget;

const HEARTBEAT_SECONDS: u64 = 2;
/// An executor that is silent for this long counts as lost, and its tasks go to the others.
const SILENCE_SECONDS: u64 = 15;
/// Executors ask for tasks. When the scheduler pushes them, it loses count of the free threads once a
/// stage is rolled back.
const SCHEDULING: TaskSchedulingPolicy = TaskSchedulingPolicy::PullStaged;

fn serve(process: impl Future<Output = Result<(), BallistaError>>) -> Result<()> {
    // Not the runtime of the loads, whose threads may all be waiting for the disk when a heartbeat is due.
    let served = tokio::runtime::Runtime::new()?.block_on(process);
    served.map_err(|error| {
        Error::storage(error.to_string())
            .with_hint("check that the ports are free, and that the scheduler is running")
    })
}

/// Ballista would keep a job waiting for ever, and say nothing.
fn await_executor(members: &Arc<dyn ClusterState>) -> datafusion::error::Result<()> {
    let began = Instant::now();
    while members.executor_heartbeats().is_empty() {
        if began.elapsed().as_secs() >= SILENCE_SECONDS {
            return Err(Error::storage("it has no executor").into());
        }
        tokio::task::block_in_place(|| std::thread::sleep(Duration::from_millis(100)));
    }
    Ok(())
}

/// The host by which the other processes reach this one.
fn external_host(address: SocketAddr, host_name: Option<&str>) -> String {
    match host_name {
        Some(name) => name.to_owned(),
        None => address.ip().to_string(),
    }
}

pub fn scheduler(address: SocketAddr, host_name: Option<&str>) -> Result<()> {
    // The cluster is made from the settings, so their session builder can only be given it afterwards.
    let members = Arc::new(OnceLock::new());
    let new_session = {
        let members = members.clone();
        move |settings| {
            if let Some(members) = members.get() {
                await_executor(members)?;
            }
            session::state(settings)
        }
    };
    let settings = SchedulerConfig {
        bind_host: address.ip().to_string(),
        bind_port: address.port(),
        external_host: external_host(address, host_name),
        scheduling_policy: SCHEDULING,
        // A stage that has lost its input fails its job at once, since going on would be of no use.
        stage_max_failures: 1,
        executor_timeout_seconds: SILENCE_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        no_executors_grace_period_seconds: SILENCE_SECONDS,
        override_config_producer: Some(Arc::new(|| session::with_codec(SessionConfig::new_with_ballista()))),
        override_session_builder: Some(Arc::new(new_session)),
        override_logical_codec: Some(Arc::new(Codec::default())),
        override_physical_codec: Some(Arc::new(ScanCodec::default())),
        ..SchedulerConfig::default()
    };
    serve(async {
        let cluster = BallistaCluster::new_from_config(&settings).await?;
        members.get_or_init(|| cluster.cluster_state());
        let jobs = Arc::new(WithoutRollbacks(cluster.job_state()));
        start_server(BallistaCluster::new(cluster.cluster_state(), jobs), address, Arc::new(settings)).await
    })
}

/// Listens on the port of `address` and on the next. It runs one task for each thread, and they
/// share the `budget`.
pub fn executor(
    scheduler: &Cluster,
    address: SocketAddr,
    host_name: Option<&str>,
    budget: MemoryBudget,
) -> Result<()> {
    let tasks = rayon::current_num_threads();
    let functions = session::function_registry(MemoryBudget { memory: budget.memory / tasks })?;
    let shuffles = tempfile::tempdir()?;
    serve(start_executor_process(Arc::new(ExecutorProcessConfig {
        bind_host: address.ip().to_string(),
        port: address.port(),
        grpc_port: address.port().saturating_add(1),
        external_host: Some(external_host(address, host_name)),
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        scheduler_connect_timeout_seconds: 60,
        task_scheduling_policy: SCHEDULING,
        vcores: tasks,
        memory_pool_size: Some(budget.memory as u64),
        work_dir: Some(shuffles.path().display().to_string()),
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        override_function_registry: Some(Arc::new(functions)),
        override_runtime_producer: Some(Arc::new(|_| session::runtime())),
        override_logical_codec: Some(Arc::new(Codec::default())),
        override_physical_codec: Some(Arc::new(ScanCodec::default())),
        ..ExecutorProcessConfig::default()
    })))
}
