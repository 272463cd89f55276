#!/bin/bash
# One Kubernetes node. cluster.py starts this as process 1 of new network, mount, PID, cgroup, UTS
# and IPC namespaces. It can write to the folder $1 and to its own cgroups, and changes none of the
# machine's settings.
set -euo pipefail
[ $$ = 1 ] || { echo "node.sh must run in namespaces of its own" >&2; exit 1; }
state=$1 address=10.244.0.1
cd "$state"

# Mounted afresh, each cgroup hierarchy has the namespace's own subtree as its root.
hierarchies=$(awk '$3 ~ /^cgroup/ {print $2, $3, $4}' /proc/self/mounts)
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r place kind options; do
    mkdir -p "$place" && mount -t "$kind" -o "$options" "$kind" "$place"
done <<<"$hierarchies"

mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys && mount -o remount,bind,ro /proc/sys
for wanted in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=${wanted%=*}  # the kubelet reads these, and finds private files with what it expects
    echo "${wanted#*=}" >"${file#*/}" && mount --bind "${file#*/}" "/proc/sys/$file"
done
mount --bind "$state" "$state" && cd "$state"
for place in run var/lib var/log; do
    mkdir -p "private/$place" && mount --bind "private/$place" "/$place"
done
mount -o remount,bind,ro /
mount --make-rshared /

hostname node
ip link set lo up
ip link add cni0 type bridge && ip address add $address/24 dev cni0 && ip link set cni0 up
ip route add default dev cni0
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir -p cni tmp && export TMPDIR=$state/tmp HOME=$state
cat >cni/bridge.conf <<END
{"cniVersion": "0.4.0", "name": "pods", "type": "bridge", "bridge": "cni0", "isGateway": true,
 "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "sartor-stand-in-pause:latest"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {bin_dir = "/usr/lib/cni", conf_dir = "$state/cni"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
failSwapOn: false
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
resolvConf: ""
clusterDNS: [$address]
clusterDomain: cluster.local
volumePluginDir: $state/plugins
END
cat >kubeconfig <<END
clusters: [{name: node, cluster: {server: "https://$address:6443", insecure-skip-tls-verify: true}}]
users: [{name: admin, user: {token: admin}}]
contexts: [{name: node, context: {cluster: node, user: admin, namespace: sartor}}]
current-context: node
END
# Names are cached for as long as in a cluster that kubeadm made.
cat >Corefile <<END
.:53 {
    kubernetes cluster.local {
        kubeconfig kubeconfig node
        ttl 30
    }
    cache 30
}
END
echo admin,admin,admin,system:masters >tokens
openssl genrsa -out accounts.key 2048

start() { "$@" >"$1.log" 2>&1 & }
start etcd --data-dir=etcd --unsafe-no-fsync
start containerd --config=containerd.toml
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=. --token-auth-file=tokens \
    --advertise-address=$address --service-cluster-ip-range=10.96.0.0/24 \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --service-account-issuer=https://localhost --kubelet-preferred-address-types=InternalIP
until ctr version >/dev/null; do sleep 0.2; done
ctr --namespace=k8s.io images import images.tar && rm images.tar
until kubectl --kubeconfig=kubeconfig get --raw=/readyz; do sleep 0.5; done
start kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
start kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
start kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --node-ip=$address
start kube-proxy --kubeconfig=kubeconfig --proxy-mode=iptables --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 \
    --conntrack-tcp-timeout-close-wait=0
start coredns -conf Corefile

trap exit TERM  # the end of process 1 ends every other
while true; do sleep 1 & wait $!; done
