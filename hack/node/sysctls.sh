# shellcheck shell=bash
# The settings under /proc/sys that a kubelet writes, and that no namespace keeps from the host.
# shellcheck disable=SC2034
node_sysctls=(vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes})
