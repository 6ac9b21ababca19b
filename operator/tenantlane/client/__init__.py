"""The connection to an API server: kubeconfig, credentials and transport."""
