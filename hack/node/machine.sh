# shellcheck shell=bash
# Makes a one-node cluster of the namespaces that hack/test-node has entered. Its processes end with those.

# shellcheck source=hack/node/sysctls.sh
source "${root:?}/hack/node/sysctls.sh"

work=/run/test-node
export KUBECONFIG=$work/cluster/kubeconfig PATH=$KUBEBUILDER_ASSETS:$PATH

# Puts private copies over all that the programs write outside their own folders.
isolate() {
  local folder name target type options hierarchies
  (($$ == 1)) || die "only hack/test-node runs this"
  for folder in /dev/shm /run /var/lib /var/log /var/tmp; do mount -t tmpfs tmpfs "$folder"; done
  mkdir -p "$work"/{home,sysctl,cni}
  for name in "${node_sysctls[@]}"; do
    cat "/proc/sys/$name" >"$work/sysctl/${name//\//.}"
    mount --bind "$work/sysctl/${name//\//.}" "/proc/sys/$name"
  done
  hierarchies=$(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
  while read -r target type options; do
    umount "$target"
    mount -t "$type" -o "$options" "$type" "$target"
  done <<<"$hierarchies"
  mount --make-rshared /
  hostname real
  # With no kube-proxy, the API server listens on the address of its own Service.
  ip link set lo up
  ip address add 10.96.0.1/32 dev lo
  ip address add 10.0.0.2/32 dev lo
}

build_images() {
  local box
  export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot CONTAINERS_CONF=$work/containers.conf
  printf '[network]\nnetwork_config_dir = "%s"\n' "$work/buildah-networks" >"$CONTAINERS_CONF"
  BUILDER=buildah CARGO_NET_OFFLINE=true "$root/hack/image" localhost/berth:test >"$work/image.log" 2>&1
  box=$(buildah from scratch)
  buildah copy --quiet "$box" "$(command -v busybox)" /busybox
  buildah config --entrypoint '["/busybox", "sleep", "100000"]' --user 65535 "$box"
  buildah commit --quiet "$box" localhost/pause:test >/dev/null
}

# daemon NAME [ARGUMENT]...
daemon() { "$@" </dev/null >"$work/$1.log" 2>&1 & }

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 120))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $1"
    sleep 0.3
  done
}

start_containerd() {
  local image
  cat >"$work/cni/10-bridge.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.1/32"}]}}]}
END
  cat >"$work/containerd.toml" <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "$work/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$work/cni"}
END
  daemon containerd --config "$work/containerd.toml"
  await containerd ctr version
  for image in berth pause; do
    buildah push --quiet "localhost/$image:test" "oci-archive:$work/image.tar:localhost/$image:test"
    ctr --namespace k8s.io images import "$work/image.tar" >/dev/null
  done
}

start_kubernetes() {
  export HOME=$work/home TMPDIR=$work
  sleep infinity | ADDRESS=10.96.0.1:443 SERVICE_ACCOUNTS=1 "$root/hack/cluster" "$work/cluster" >"$work/cluster.log" 2>&1 &
  await "the control plane" grep -qx ready "$work/cluster.log"
  # The node lifecycle controller would taint the node that has no kubelet.
  daemon kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false \
    --controllers '*,-nodelifecycle' --root-ca-file "$work/cluster/certs/apiserver.crt" --flex-volume-plugin-dir "$work/volumes"
  daemon kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false
  cat >"$work/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
volumePluginDir: $work/volumes
END
  daemon kubelet --kubeconfig "$KUBECONFIG" --config "$work/kubelet.yaml" --node-ip 10.0.0.2
  await "the node" kubectl wait --for condition=Ready node/real
  await "the controllers" kubectl get serviceaccount default
}

show_logs() {
  kubectl get pods --all-namespaces --output wide --request-timeout 5s || true
  tail -n 12 "$work"/*.log /var/log/pods/*/berth/*.log 2>/dev/null | cut -c1-400 || true
}
