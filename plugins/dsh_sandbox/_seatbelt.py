"""A policy as the options of macOS's `sandbox-exec`. Untested: it has never been run on macOS.

Everything is denied but what is listed. So nothing here reaches Launch Services, Apple events or launchd, each of which
would start a program outside the sandbox.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from .seam import Policy

_DARWIN_USER_TEMP_DIR = 65537  # for confstr
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal (target same-sandbox))
(allow process-info* mach-priv-task-port (target same-sandbox))
(allow file-read*)
(allow user-preference-read)
(allow sysctl-read (sysctl-name-prefix "hw." "machdep.cpu." "vm.loadavg" "net.routetable." "sysctl.proc_cputype")
  (sysctl-name-prefix "kern.os" "kern.proc.pid." "kern.proc.pgrp." "kern.max" "kern.tcsm_")
  (sysctl-name "kern.bootargs" "kern.willshutdown" "machdep.ptrauth_enabled" "security.mac.lockdown_mode_state")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.version" "kern.ngroups" "kern.usrstack64" "kern.secure_kernel"))
(allow sysctl-write (sysctl-name "kern.grade_cputype" "kern.tcsm_enable"))
(allow iokit-get-properties)
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow ipc-posix-sem ipc-posix-shm)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.bsd.dirhelper" "com.apple.PowerManagement.control" "com.apple.logd")
  (global-name "com.apple.system.logger" "com.apple.system.notification_center"))
(allow pseudo-tty)
(allow file-ioctl (regex #"^/dev/u?random$"))
(allow file-write* file-ioctl (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|fd/[0-9]+|dtracehelper)$"))"""
# IP traffic, name resolution and the checking of certificates.
_NETWORK = """\
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-inbound network-bind (local ip "*:*"))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd" "com.apple.SecurityServer" "com.apple.trustd.agent" "com.apple.ocspd"))"""


def options(policy: Policy) -> list[str]:
    """Later rules beat earlier ones. Paths go in as parameters, so that none can be read as a rule."""
    parameters: list[str] = []
    rules = [_BASE, _NETWORK if policy.network else "(deny network*)"]

    def add(rule: str, paths: Iterable[Path]) -> None:
        for path in paths:
            name = f"P{len(parameters)}"
            parameters.append(f"-D{name}={path}")
            rules.append(rule.replace("PATH", f'(param "{name}")'))

    own = list(dict.fromkeys(filter(None, (*policy.writable, policy.scratch))))
    add("(allow file-write* (subpath PATH))", [*own, *_users_temporary_folder(policy)])
    rules.append("(allow system-socket (socket-domain AF_UNIX))")
    add("(allow network-bind (local unix-socket (subpath PATH)))", own)
    add("(allow network-outbound (remote unix-socket (subpath PATH)))", [*own, *policy.sockets])
    read_only = policy.protected + policy.guarded
    add("(deny file-write* (subpath PATH))", read_only)
    add("(deny file-read* file-write* (subpath PATH))", policy.hidden)
    above = {folder for path in read_only + policy.hidden for folder in path.parents}
    add("(deny file-write-unlink (literal PATH))", sorted(above))
    return ["-p", "\n".join(rules), *parameters, "--"]


def _users_temporary_folder(policy: Policy) -> list[Path]:
    """Where macOS's `mktemp` writes, whatever `$TMPDIR` says."""
    if sys.platform == "darwin" and policy.writable and (folder := os.confstr(_DARWIN_USER_TEMP_DIR)):
        return [Path(os.path.realpath(folder))]
    return []
