//! An NVMe subsystem with one namespace, for one host.

use std::cell::Cell;
use std::ffi::{CString, c_int, c_void};
use std::ops::RangeInclusive;
use std::ptr::null_mut;
use std::rc::Rc;

use crate::{Error, Owner, Reactor, check, sys};

pub(crate) const EINPROGRESS: c_int = 115;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportSpec {
    pub owner: Owner,
    pub nqn: String,
    pub host_nqn: String,
    pub serial: String,
    /// The NGUID too.
    pub uuid: [u8; 16],
    pub size: u64,
    /// 512 or 4096.
    pub sector: u32,
    pub controller_ids: RangeInclusive<u16>,
    /// It has one controller at a time, which is ANA-inaccessible until it is told otherwise.
    pub tokens: bool,
    /// The host must prove the key that [`Reactor::use_host_keys`] gives.
    pub authenticate: bool,
    /// The host must connect by TLS, with that key as its PSK.
    pub tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportState {
    Starting,
    Serving,
    /// It serves, and cannot be closed until SPDK has told its host of a new size.
    Growing,
    Closing,
    /// Its NQN is free again.
    Closed,
}

/// Each change of state asks for a turn. An export that is dropped before it is closed stays.
pub struct Export(Rc<Parts>);

struct Parts {
    subsystem: *mut sys::spdk_nvmf_subsystem,
    bdev: *mut sys::spdk_bdev,
    state: Cell<ExportState>,
}

impl Export {
    pub fn start(_: Reactor, spec: &ExportSpec) -> Result<Export, Error> {
        let text = |text: &str| CString::new(text).map_err(|_| Error("take a name that holds a NUL"));
        let (nqn, host, serial) = (text(&spec.nqn)?, text(&spec.host_nqn)?, text(&spec.serial)?);
        if ![512, 4096].contains(&spec.sector) {
            return Err(Error("use that sector size"));
        }
        // SAFETY: this is the reactor. SPDK copies the strings, and both pointers are checked
        // before use. A subsystem that never started has no controllers, so it is destroyed at once.
        unsafe {
            let subsystem = sys::spdk_nvmf_subsystem_create(
                sys::orlop_target(),
                nqn.as_ptr(),
                sys::SPDK_NVMF_SUBTYPE_NVME,
                1,
            );
            if subsystem.is_null() {
                return Err(Error("create a subsystem with that NQN"));
            }
            let bdev = sys::orlop_bdev_create(spec.owner.into(), spec.size, spec.sector, spec.tokens);
            let parts = Rc::new(Parts { subsystem, bdev, state: Cell::new(ExportState::Starting) });
            let configure = || {
                check(bdev.is_null().into(), "register a bdev")?;
                let (first, last) = spec.controller_ids.clone().into_inner();
                check(
                    sys::spdk_nvmf_subsystem_set_cntlid_range(subsystem, first, last),
                    "set controller ids",
                )?;
                check(sys::spdk_nvmf_subsystem_set_sn(subsystem, serial.as_ptr()), "set the serial")?;
                check(sys::spdk_nvmf_subsystem_set_mn(subsystem, c"Orlop".as_ptr()), "set the model")?;
                check(sys::spdk_nvmf_subsystem_set_ana_reporting(subsystem, true), "report ANA")?;
                check(
                    sys::orlop_subsystem_admit(subsystem, host.as_ptr(), spec.authenticate),
                    "admit that host NQN",
                )?;
                check(
                    sys::orlop_subsystem_add_namespace(subsystem, bdev, spec.uuid.as_ptr()),
                    "add a namespace",
                )?;
                if spec.tls {
                    check(sys::orlop_subsystem_renew_psk(subsystem), "make a PSK")?;
                }
                check(sys::orlop_subsystem_listen(subsystem, spec.tls), "add a listener")?;
                check(
                    sys::spdk_nvmf_subsystem_start(subsystem, Some(started), share(&parts)),
                    "start a subsystem",
                )
            };
            match configure() {
                Ok(()) => Ok(Export(parts)),
                Err(error) => {
                    stopped(subsystem, share(&parts), 0);
                    Err(error)
                }
            }
        }
    }

    pub fn state(&self) -> ExportState {
        self.0.state.get()
    }

    /// For one with TLS, after [`Reactor::use_host_keys`].
    pub fn renew_psk(&self) -> Result<(), Error> {
        if matches!(self.state(), ExportState::Closing | ExportState::Closed) {
            return Ok(());
        }
        // SAFETY: this is the reactor, and the subsystem has its host until it is closed.
        check(unsafe { sys::orlop_subsystem_renew_psk(self.0.subsystem) }, "make a PSK")
    }

    /// Returns false unless it is serving. `sectors` must be more than it has.
    pub fn grow(&self, sectors: u64) -> bool {
        if self.state() != ExportState::Serving {
            return false;
        }
        self.0.state.set(ExportState::Growing);
        // SAFETY: this is the reactor, and the bdev is registered. Messages run in order, so ours comes
        // after the one in which SPDK pauses the subsystem.
        unsafe {
            assert_eq!(sys::spdk_bdev_notify_blockcnt_change(self.0.bdev, sectors), 0, "a bdev can grow");
            let code = sys::spdk_thread_send_msg(sys::spdk_get_thread(), Some(await_resize), share(&self.0));
            assert_eq!(code, 0, "SPDK could not queue a message");
        }
        true
    }

    /// Disconnects the host. It ends once the commands that this abandons are completed.
    pub fn close(&self) {
        if matches!(self.state(), ExportState::Starting | ExportState::Serving) {
            self.0.state.set(ExportState::Closing);
            // SAFETY: only what this call begins destroys the subsystem. SPDK queues it behind a start.
            let code =
                unsafe { sys::spdk_nvmf_subsystem_stop(self.0.subsystem, Some(stopped), share(&self.0)) };
            assert_eq!(code, 0, "SPDK could not stop a subsystem");
        }
    }
}

/// A reference for a callback, which gives it back through `Rc::from_raw`.
fn share(parts: &Rc<Parts>) -> *mut c_void {
    Rc::into_raw(parts.clone()).cast_mut().cast()
}

/// Changes of state take turns, so a pause and a resume of our own end after SPDK's.
unsafe extern "C" fn await_resize(parts: *mut c_void) {
    // SAFETY: it came from `share`, and nothing destroys the subsystem while it grows.
    let code =
        unsafe { sys::spdk_nvmf_subsystem_pause((*parts.cast::<Parts>()).subsystem, 0, Some(paused), parts) };
    assert_eq!(code, 0, "SPDK could not pause a subsystem");
}

unsafe extern "C" fn paused(subsystem: *mut sys::spdk_nvmf_subsystem, parts: *mut c_void, _: c_int) {
    // SAFETY: as above.
    let code = unsafe { sys::spdk_nvmf_subsystem_resume(subsystem, Some(started), parts) };
    assert_eq!(code, 0, "SPDK could not resume a subsystem");
}

unsafe extern "C" fn started(_: *mut sys::spdk_nvmf_subsystem, parts: *mut c_void, status: c_int) {
    // SAFETY: it came from `share`.
    let export = Export(unsafe { Rc::from_raw(parts.cast()) });
    if matches!(export.state(), ExportState::Starting | ExportState::Growing) {
        export.0.state.set(ExportState::Serving);
    }
    if status != 0 {
        export.close();
    }
    Reactor::CURRENT.wake();
}

unsafe extern "C" fn stopped(subsystem: *mut sys::spdk_nvmf_subsystem, parts: *mut c_void, _: c_int) {
    // SAFETY: the subsystem is inactive. SPDK calls back only when it answers EINPROGRESS.
    unsafe {
        sys::orlop_subsystem_forget_key(subsystem);
        match sys::spdk_nvmf_subsystem_destroy(subsystem, Some(destroyed), parts) {
            0 => destroyed(parts),
            code => assert_eq!(code, -EINPROGRESS, "SPDK could not destroy a subsystem"),
        }
    }
}

unsafe extern "C" fn destroyed(parts: *mut c_void) {
    // SAFETY: it came from `share`.
    let parts: Rc<Parts> = unsafe { Rc::from_raw(parts.cast()) };
    if !parts.bdev.is_null() {
        // SAFETY: the bdev is registered, and its one user is gone. It frees itself.
        unsafe { sys::spdk_bdev_unregister(parts.bdev, None, null_mut()) };
    }
    parts.state.set(ExportState::Closed);
    Reactor::CURRENT.wake();
}
