"""The system identities of Kubernetes, its distributions and the common network plugins."""

SYSTEM_NAMESPACE = "kube-system"

NAMESPACES = (
    SYSTEM_NAMESPACE,
    "openshift",
    *("gke-system", "gke-gmp-system", "gmp-system"),
    *("calico-system", "calico-apiserver", "tigera-operator", "tigera-system"),
    *("cilium", "cilium-system", "kube-flannel", "ovn-kubernetes"),
)
NAMESPACE_PREFIXES = ("openshift-", "gke-managed-")

NAME_PREFIXES = ("system:", "eks:", "kubeadm:", "k3s:", "rke2:")
"""Prefixes of both user names and group names."""
USERS = (
    *("kube-apiserver", "kube-apiserver-kubelet-client", "kubernetes-admin"),  # kubeadm and k3s
    *("aksService", "acsService", "hcpService", "nodeclient"),  # AKS
    *("kubelet", "kubelet-bootstrap", "kubelet-nodepool-bootstrap"),  # GKE
    *("k3s-cloud-controller-manager", "rke2-cloud-controller-manager"),
)
PREFIXED_USERS = (
    *("system:kube-proxy", "system:kube-controller-manager", "system:kube-scheduler", "system:kube-aggregator"),
    *("system:cloud-controller-manager", "system:konnectivity-server", "system:node-problem-detector"),
    *("system:k3s-controller", "system:k3s-supervisor", "system:rke2-controller"),
    *("eks:addon-manager", "eks:authenticator", "eks:certificate-controller", "eks:cloud-controller-manager"),
    *("eks:fargate-manager", "eks:fargate-scheduler", "eks:node-manager", "eks:vpc-resource-controller"),
)
PREFIXED_GROUPS = (
    *("system:bootstrappers", "system:monitoring", "system:node-proxier"),
    *("system:cluster-admins", "kubeadm:cluster-admins"),
)
"""The known names under `NAME_PREFIXES`, for a FlowSchema, which cannot match a prefix."""
