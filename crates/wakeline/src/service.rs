//! `run --service`: answering to Windows's service manager.

use std::{
    ffi::OsString,
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use windows_service::{
    define_windows_service,
    service::{ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus, ServiceType},
    service_control_handler::{self, ServiceControlHandlerResult, ServiceStatusHandle},
    service_dispatcher,
};

/// The manager ignores it, since the service has its process to itself.
const NAME: &str = "wakeline";
const STOP_LIMIT: Duration = Duration::from_secs(30);

/// The manager calls functions that take no context, so theirs is here.
struct Link {
    stop: Box<dyn Fn() + Send + Sync>,
    attached: mpsc::Sender<windows_service::Result<()>>,
}

static LINK: OnceLock<Link> = OnceLock::new();
static STATUS: OnceLock<ServiceStatusHandle> = OnceLock::new();

define_windows_service!(entry, begin);

/// Reports the service as running, and calls `stop` when told to. Fails unless the manager started this process.
pub fn attach(stop: impl Fn() + Send + Sync + 'static) -> windows_service::Result<()> {
    let (attached, outcome) = mpsc::channel();
    let link = LINK.get_or_init(|| Link { stop: Box::new(stop), attached });
    thread::spawn(move || drop(link.attached.send(service_dispatcher::start(NAME, entry))));
    outcome.recv().expect("the sender is static")
}

/// Reports the service as stopped, if this process is one.
pub fn detach(exit_code: u8) {
    drop(report(ServiceState::Stopped, exit_code));
}

fn begin(_arguments: Vec<OsString>) {
    let Some(link) = LINK.get() else { return };
    let handler = move |control| match control {
        ServiceControl::Stop | ServiceControl::Shutdown => {
            drop(report(ServiceState::StopPending, 0));
            (link.stop)();
            ServiceControlHandlerResult::NoError
        }
        ServiceControl::Interrogate => ServiceControlHandlerResult::NoError,
        _ => ServiceControlHandlerResult::NotImplemented,
    };
    let running = service_control_handler::register(NAME, handler).and_then(|status| {
        STATUS.get_or_init(|| status);
        report(ServiceState::Running, 0)
    });
    drop(link.attached.send(running));
}

fn report(state: ServiceState, exit_code: u8) -> windows_service::Result<()> {
    let Some(status) = STATUS.get() else { return Ok(()) };
    status.set_service_status(ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state: state,
        controls_accepted: match state {
            ServiceState::Running => ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN,
            _ => ServiceControlAccept::empty(),
        },
        exit_code: match exit_code {
            0 => ServiceExitCode::NO_ERROR,
            code => ServiceExitCode::ServiceSpecific(code.into()),
        },
        checkpoint: 0,
        wait_hint: if state == ServiceState::StopPending { STOP_LIMIT } else { Duration::ZERO },
        process_id: None,
    })
}
