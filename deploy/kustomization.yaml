# `kubectl delete -k` on this directory deletes the CRDs, and with them every lane. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- crds/tenantlanes.yaml
- crds/guardrailpolicies.yaml
- crds/flowincidents.yaml
- operator.yaml
- admission.yaml  # needs Kubernetes 1.30; remove this line on 1.29
sortOptions: {order: fifo}  # a level before its schemas; kubectl warns that this overrides its own order
images:
- name: localhost/tenantlane
  newName: localhost/tenantlane  # your own build
