apiVersion: v2
name: tenantlane
description: A priority level for each tenant, and guardrails for Kubernetes API Priority and Fairness
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.29.0-0"
