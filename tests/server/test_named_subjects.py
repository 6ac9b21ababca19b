"""`lint` on a cluster looks up the namespaces and accounts that lanes name."""

from tests.support.manifests import ROOT, make_namespace

MISTYPED = ROOT / "tests" / "advice" / "mistyped-subjects.yaml"


def build_service_account(name):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "argocd", "name": name}}


def create_reader_kubeconfig(cluster, name, *rules):
    rules = [
        {"apiGroups": ["flowcontrol.apiserver.k8s.io", "tenantlane.io"], "resources": ["*"], "verbs": ["list"]},
        *({"apiGroups": [""], "resources": [resource], "verbs": [verb]} for verb, resource in rules),
    ]
    return cluster.plane.write_kubeconfig(name, cluster.api.create_service_account("people", name, rules).token)


def test_mistyped_subjects_get_suggestions_from_what_the_caller_may_read(cluster):
    def get_lint_messages(**options):
        result = cluster.run_cli("lint", "--live", MISTYPED, "-o", "json", **options)
        assert result.status == 0
        return " ".join(f"{finding['message']} {finding['fix']}" for finding in result.json()["findings"])

    cluster.apply(
        make_namespace("ocr-prod"), make_namespace("argocd"), build_service_account("argocd-application-controller")
    )
    assert "names namespace orc-prod and ServiceAccount argocd/argocd-aplication-controller, which" in (
        messages := get_lint_messages()
    )
    assert "Did you mean ocr-prod and argocd/argocd-application-controller?" in messages
    added = cluster.run_cli("plan", "--live", MISTYPED, "-o", "json").json()["findingsAdded"]
    assert [f"{finding['message']} {finding['fix']}" for finding in added] == [messages]

    assert get_lint_messages(kubeconfig=create_reader_kubeconfig(cluster, "unprivileged")) == ""
    partial = get_lint_messages(kubeconfig=create_reader_kubeconfig(cluster, "getter", ("get", "serviceaccounts")))
    assert partial.startswith("It names ServiceAccount argocd/argocd-aplication-controller, which")
    assert "Did you mean" not in partial

    cluster.apply(make_namespace("orc-prod"), build_service_account("argocd-aplication-controller"))
    assert get_lint_messages() == ""
