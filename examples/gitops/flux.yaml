# The operator, from your own copy of this repository, and then the lanes.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: tenantlane
  namespace: flux-system
spec:
  interval: 1h
  url: https://git.example.com/platform/tenantlane.git
  ref: {branch: main}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: tenantlane
  namespace: flux-system
spec:
  interval: 1h
  sourceRef: {kind: GitRepository, name: tenantlane}
  path: ./deploy
  prune: true
  wait: true
  images:
  - {name: localhost/tenantlane, newName: registry.example.com/platform/tenantlane}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: lanes
  namespace: flux-system
spec:
  interval: 10m
  dependsOn:
  - name: tenantlane
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./apf
  prune: true
  wait: true  # Flux reads a lane's Ready and Stalled conditions as they are
  timeout: 2m
