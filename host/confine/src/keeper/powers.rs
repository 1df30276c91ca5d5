//! What the keeper may do and its children may not.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rustix::process::DumpableBehavior;
use rustix::thread::{CapabilitiesSecureBits, CapabilityFlags};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// On x86-64, a call has a second number with this bit.
const X32: i64 = 0x4000_0000;

/// Keeps others from the keeper's memory and open files, and its children from those it inherited.
pub(super) fn shield() -> Result<()> {
    close_fds::set_fds_cloexec(3, &[]);
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

pub(super) fn withhold_from_children() -> Result<()> {
    // Without this, a program that root starts would get the keeper's capabilities.
    let no_root = CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED;
    rustix::thread::set_capabilities_secure_bits(no_root)?;
    let mut sets = rustix::thread::capabilities(None)?;
    sets.inheritable = CapabilityFlags::empty();
    rustix::thread::set_capabilities(None, sets)?;
    seccompiler::apply_filter(&filter()?).context("system calls cannot be filtered")
}

/// Refuses what no namespace covers: the session's keys, and sockets to a virtual machine's host,
/// which `io_uring` could also make.
fn filter() -> Result<BpfProgram> {
    let family = libc::AF_VSOCK as u64;
    let is_vsock = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family)?;
    let mut rules = BTreeMap::from([(libc::SYS_socket, vec![SeccompRule::new(vec![is_vsock])?])]);
    for call in
        [libc::SYS_add_key, libc::SYS_keyctl, libc::SYS_request_key, libc::SYS_io_uring_setup]
    {
        rules.insert(call, Vec::new());
    }
    rules.extend(rules.clone().into_iter().map(|(call, rule)| (call | X32, rule)));
    let refuse = SeccompAction::Errno(libc::ENOSYS as u32);
    let machine = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, refuse, machine)?.try_into()?)
}
