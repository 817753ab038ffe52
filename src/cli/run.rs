//! `berth run`

use std::{path::PathBuf, process::ExitCode};

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    framework::Registry,
    live::{self, AdoptionOptions, ConfigSource, Options, SecureMetricsOptions},
};

#[derive(clap::Args)]
pub(super) struct RunArgs {
    /// A KubeSchedulerConfiguration, reloaded when it changes [default: the profiles berth-spread and berth-pack]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// A ConfigMap whose key config.yaml holds the config, watched through the API
    #[arg(long, value_name = "NS/NAME", conflicts_with = "config", value_parser = super::config_map)]
    config_map: Option<(String, String)>,

    /// The cluster [default: clientConnection.kubeconfig, else $KUBECONFIG, ~/.kube/config or the service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Where to serve /healthz, /livez, /readyz and /metrics: HOST:PORT, or :PORT for every address
    #[arg(long, value_name = "ADDR", default_value = ":10251")]
    listen: String,

    /// Where to serve /metrics instead: over HTTPS, to clients that the API server allows, such as :10254
    #[arg(long, value_name = "ADDR")]
    secure_metrics: Option<String>,

    /// A folder with tls.crt and tls.key for that port [default: a certificate that berth signs itself]
    #[arg(long, value_name = "DIR", requires = "secure_metrics")]
    metrics_cert_dir: Option<PathBuf>,

    /// Where to serve a read-only web page of the cluster, with no authentication, such as 127.0.0.1:10252
    #[arg(long, value_name = "ADDR")]
    ui: Option<String>,

    /// Where to serve the webhook that adopts the pods of labelled namespaces, over HTTPS, such as :10253
    #[arg(long, value_name = "ADDR")]
    adoption: Option<String>,

    /// The MutatingWebhookConfiguration of that webhook, and the Secret in berth's namespace for its certificate
    #[arg(long, value_name = "NAME", default_value = "berth-adoption", requires = "adoption")]
    adoption_name: String,

    /// Schedule only while holding the lease [default: leaderElection.leaderElect]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    leader_elect: Option<bool>,

    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// The least severe messages to log; debug has a line for each pod
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LogLevel,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

fn start_log(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // berth reports each failed request itself, and a library's log could quote a pod's secrets.
    let registry = tracing_subscriber::registry().with(Targets::new().with_target("berth", level));
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    match format {
        LogFormat::Text => registry.with(layer).init(),
        LogFormat::Json => registry.with(layer.json().flatten_event(true)).init(),
    }
}

pub(super) fn main(args: RunArgs, registry: Registry) -> ExitCode {
    start_log(args.log_format, args.log_level);
    // If only the task that panicked ended, berth could keep placing pods from a cache that is no longer updated.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let config_map = args.config_map.map(|(namespace, name)| ConfigSource::ConfigMap { namespace, name });
    let source = args.config.map(ConfigSource::File).or(config_map).unwrap_or(ConfigSource::BuiltIn);
    match live::run(Options {
        source,
        kubeconfig: args.kubeconfig,
        context: args.context,
        listen: args.listen,
        secure_metrics: args
            .secure_metrics
            .map(|listen| SecureMetricsOptions { listen, certificate_folder: args.metrics_cert_dir }),
        ui: args.ui,
        adoption: args.adoption.map(|listen| AdoptionOptions { listen, name: args.adoption_name }),
        registry,
        leader_elect: args.leader_elect,
    }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
