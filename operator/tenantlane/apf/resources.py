"""Common built-in resources, for realistic example requests and for spelling suggestions."""

from typing import NamedTuple


class ApiResource(NamedTuple):
    api_group: str
    plural: str
    namespaced: bool
    aliases: tuple[str, ...] = ()


# By group: the namespaced resources, then the cluster-scoped ones, each as plural:shortname.
_RESOURCES_BY_GROUP = {
    "": (
        "pods:po services:svc configmaps:cm secrets events:ev endpoints:ep serviceaccounts:sa "
        "persistentvolumeclaims:pvc resourcequotas:quota limitranges:limits replicationcontrollers:rc",
        "nodes:no namespaces:ns persistentvolumes:pv",
    ),
    "apps": ("deployments:deploy statefulsets:sts daemonsets:ds replicasets:rs controllerrevisions", ""),
    "batch": ("jobs cronjobs:cj", ""),
    "autoscaling": ("horizontalpodautoscalers:hpa", ""),
    "policy": ("poddisruptionbudgets:pdb", ""),
    "coordination.k8s.io": ("leases", ""),
    "discovery.k8s.io": ("endpointslices", ""),
    "networking.k8s.io": ("ingresses:ing networkpolicies:netpol", "ingressclasses"),
    "rbac.authorization.k8s.io": ("roles rolebindings", "clusterroles clusterrolebindings"),
    "storage.k8s.io": ("", "storageclasses:sc volumeattachments csinodes csidrivers"),
    "apiextensions.k8s.io": ("", "customresourcedefinitions:crd:crds"),
    "authorization.k8s.io": ("localsubjectaccessreviews", "subjectaccessreviews selfsubjectaccessreviews"),
    "authentication.k8s.io": ("", "tokenreviews"),
    "flowcontrol.apiserver.k8s.io": ("", "flowschemas prioritylevelconfigurations"),
}


def _singularize(plural: str) -> str:
    if plural.endswith("ies"):
        return plural.removesuffix("ies") + "y"
    return plural.removesuffix("es" if plural.endswith("sses") else "s")


BUILTIN_RESOURCES = [
    ApiResource(api_group, plural, namespaced, (_singularize(plural), *short_names))
    for api_group, scopes in _RESOURCES_BY_GROUP.items()
    for namespaced, entries in zip((True, False), scopes, strict=True)
    for plural, *short_names in (entry.split(":") for entry in entries.split())
]
RESOURCES_BY_PLURAL = {resource.plural: resource for resource in BUILTIN_RESOURCES}
